/* gstage._native: the C API, call for call. Handles are integers, which the Python layer owns. */
#include "calls.h"
#include "methods.h"

/* The start of what a "dltensor" capsule points to. */
typedef struct dlpack_tensor {
    char *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    const uint64_t *shape, *strides;
    uint64_t byte_offset;
} dlpack_tensor;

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

static PyObject *stream_order(PyObject *self, PyObject *arguments) {
    (void)self;
    void *data;
    void *earlier;
    void *later;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", parse_handle, &data, parse_handle, &earlier,
                          parse_handle, &later))
        return NULL;
    WITHOUT_GIL(NULL, gstage_stream_order(data, earlier, later, &error));
    return none_or_raise(status, &error);
}

static PyObject *stream_wait(PyObject *self, PyObject *arguments) {
    (void)self;
    void *data;
    void *stream;
    if (!PyArg_ParseTuple(arguments, "O&O&", parse_handle, &data, parse_handle, &stream))
        return NULL;
    WITHOUT_GIL(NULL, gstage_stream_wait(data, stream, &error));
    return none_or_raise(status, &error);
}

PyMODINIT_FUNC PyInit__native(void) { /* NOLINT(bugprone-reserved-identifier) */
    static PyMethodDef methods[] = {{"describe_dlpack", describe_dlpack, METH_O, NULL},
                                    {"stream_order", stream_order, METH_VARARGS, NULL},
                                    {"stream_wait", stream_wait, METH_VARARGS, NULL},
                                    {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "gstage._native",
                                     .m_size = -1, .m_methods = methods};
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddFunctions(module, writer_methods) ||
                   PyModule_AddFunctions(module, reader_methods) ||
                   PyModule_AddStringConstant(module, "VERSION", GSTAGE_VERSION)))
        Py_CLEAR(module);
    return module;
}
