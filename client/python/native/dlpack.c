/* Reads and makes the "dltensor" capsules of DLPack. */
#include "methods.h"

enum { DLPACK_CUDA = 2 };

/* DLPack's DLManagedTensor. */
typedef struct dlpack_tensor {
    char *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    const uint64_t *shape, *strides;
    uint64_t byte_offset;
    void *context;
    void (*deleter)(struct dlpack_tensor *self);
} dlpack_tensor;

typedef struct exported_tensor {
    dlpack_tensor tensor;
    uint64_t shape[GSTAGE_MAX_DIMS], strides[GSTAGE_MAX_DIMS];
} exported_tensor;

/* Leaves the capsule unconsumed: the array lives for as long as that does. */
static PyObject *describe_dlpack(PyObject *self, PyObject *capsule) {
    (void)self;
    const dlpack_tensor *t = PyCapsule_GetPointer(capsule, "dltensor");
    if (!t)
        return NULL;
    return Py_BuildValue("NiiNN", PyLong_FromVoidPtr(t->data ? t->data + t->byte_offset : NULL),
                         t->code, t->bits * t->lanes, build_tuple(t->ndim, t->shape),
                         t->strides ? build_tuple(t->ndim, t->strides) : Py_NewRef(Py_None));
}

/* A consumer calls this on any thread, perhaps after Python has ended. */
static void delete_tensor(dlpack_tensor *t) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF((PyObject *)t->context);
        PyGILState_Release(state);
    }
    free(t);
}

/* A consumer renames the capsule when it takes the tensor over. */
static void free_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor"))
        delete_tensor(PyCapsule_GetPointer(capsule, "dltensor"));
}

/* Makes a capsule for a dense array on a GPU, which keeps `owner` alive. */
static PyObject *export_dlpack(PyObject *self, PyObject *arguments) {
    (void)self;
    dlpack_tensor t = {.device_type = DLPACK_CUDA, .lanes = 1, .deleter = delete_tensor};
    parsed_tuple shape;
    if (!PyArg_ParseTuple(arguments, "OO&ibbO&", &t.context, parse_handle, &t.data, &t.device_id,
                          &t.code, &t.bits, parse_tuple, &shape))
        return NULL;
    exported_tensor *made = malloc(sizeof *made);
    if (!made)
        return PyErr_NoMemory();
    t.ndim = shape.count;
    t.shape = memcpy(made->shape, shape.values, sizeof made->shape);
    t.strides = made->strides;
    made->tensor = t;
    uint64_t stride = 1;
    for (int axis = t.ndim - 1; axis >= 0; stride *= t.shape[axis--])
        made->strides[axis] = stride;
    Py_INCREF((PyObject *)t.context);
    PyObject *capsule = PyCapsule_New(made, "dltensor", free_capsule);
    if (!capsule)
        delete_tensor(&made->tensor);
    return capsule;
}

PyMethodDef dlpack_methods[] = {{"describe_dlpack", describe_dlpack, METH_O, NULL},
                                {"export_dlpack", export_dlpack, METH_VARARGS, NULL},
                                {0}};
