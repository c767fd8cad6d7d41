/* An allocator for NumPy (NEP 49) with recycled memory, which starts at a page and lies in huge
 * pages where the system has them. Its arrays own their data, like any others. */
#include "methods.h"
#include "recycler.h"

#include <sys/mman.h>

/* A block's struct lies in the page before its data. */
enum { HEAD_BYTES = 4096, HUGE_PAGE = 2 << 20 };

/* NumPy's PyDataMem_Handler, and the place of PyDataMem_SetHandler in its table. Both are part of
 * its ABI, and stating them here keeps the build free of NumPy. */
typedef struct numpy_handler {
    char name[127];
    uint8_t version;
    void *context;
    void *(*allocate)(void *context, size_t size);
    void *(*allocate_zeros)(void *context, size_t count, size_t size);
    void *(*resize)(void *context, void *data, size_t size);
    void (*release)(void *context, void *data, size_t size);
} numpy_handler;

enum { SET_HANDLER = 304 };

static recycler host;

static void destroy_block(memory_block *block) {
    free(block);
}

static memory_block *block_of(void *data) {
    return (memory_block *)((char *)data - HEAD_BYTES);
}

static memory_block *make_block(size_t size) {
    void *memory;
    bool is_huge = size >= HUGE_PAGE;
    if (posix_memalign(&memory, is_huge ? HUGE_PAGE : HEAD_BYTES, HEAD_BYTES + size))
        return NULL;
    if (is_huge)
        madvise(memory, HEAD_BYTES + size, MADV_HUGEPAGE);
    memory_block *block = memory;
    *block = (memory_block){.data = (char *)memory + HEAD_BYTES, .size = size, .owner = &host};
    return block;
}

static void *allocate(void *context, size_t size) {
    (void)context;
    memory_block *block = recycler_take(&host, &size, UINT64_MAX);
    if (!block && !(block = make_block(size))) {
        recycler_empty(&host);
        block = make_block(size);
    }
    return block ? block->data : NULL;
}

static void *allocate_zeros(void *context, size_t count, size_t size) {
    void *data = allocate(context, count * size); /* NumPy has checked the product */
    return data ? memset(data, 0, count * size) : NULL;
}

static void release(void *context, void *data, size_t size) {
    (void)context, (void)size;
    if (data)
        recycler_return(block_of(data));
}

static void *resize(void *context, void *data, size_t size) {
    void *moved = allocate(context, size);
    if (moved && data) {
        memcpy(moved, data, size < block_of(data)->size ? size : block_of(data)->size);
        release(context, data, 0);
    }
    return moved;
}

/* Takes NumPy's table of functions, its `empty`, and the arguments for that. */
static PyObject *recycled_array(PyObject *self, PyObject *arguments) {
    (void)self;
    static numpy_handler handler = {"gstage", 1, NULL, allocate, allocate_zeros, resize, release};
    static PyObject *own;
    PyObject *numpy_table;
    PyObject *empty;
    PyObject *shape;
    PyObject *dtype;
    if (!PyArg_ParseTuple(arguments, "OOOO", &numpy_table, &empty, &shape, &dtype))
        return NULL;
    PyObject *(*const *table)(PyObject *) = (void *)PyCapsule_GetPointer(numpy_table, NULL);
    if (!host.destroy)
        recycler_start(&host, destroy_block);
    if (!table || (!own && !(own = PyCapsule_New(&handler, "mem_handler", NULL))))
        return NULL;
    PyObject *usual = table[SET_HANDLER](own); /* for this thread only */
    if (!usual)
        return NULL;
    PyObject *array = PyObject_CallFunctionObjArgs(empty, shape, dtype, NULL);
    PyObject *raised[3];
    PyErr_Fetch(&raised[0], &raised[1], &raised[2]);
    Py_XDECREF(table[SET_HANDLER](usual));
    PyErr_Restore(raised[0], raised[1], raised[2]);
    Py_DECREF(usual);
    return array;
}

PyMethodDef host_memory_methods[] = {{"recycled_array", recycled_array, METH_VARARGS, NULL}, {0}};
