/* Recycled GPU memory for the results of reads.
 *
 * When an array is freed, kernels that read it may still be queued, on streams that are not known
 * here. So its block is used again only after a wait for the whole GPU. That wait comes after a
 * later read rather than before it, so that the read overlaps with those kernels. */
#include "calls.h"
#include "methods.h"
#include "recycler.h"

enum { MOST_GPUS = 64 };

typedef struct gpu_recycler {
    recycler blocks;
    int gpu;
    uint64_t settled; /* no work uses the blocks whose `idle_since` is at most this */
} gpu_recycler;

static gpu_recycler *recyclers[MOST_GPUS];

static void destroy_block(memory_block *block) {
    PyThreadState *saved = PyEval_SaveThread(); /* it waits for the GPU */
    gstage_gpu_free(((gpu_recycler *)block->owner)->gpu, block->data, block->size);
    PyEval_RestoreThread(saved);
    free(block);
}

static gpu_recycler *recycler_for(int gpu) {
    if (gpu < 0 || gpu >= MOST_GPUS) {
        raise_error(&(gstage_error){GSTAGE_INVALID, "GPUs have numbers from 0 to 63"});
        return NULL;
    }
    if (recyclers[gpu])
        return recyclers[gpu];
    gpu_recycler *r = calloc(1, sizeof *r);
    if (!r)
        return (void *)PyErr_NoMemory();
    recycler_start(&r->blocks, destroy_block);
    r->gpu = gpu;
    return recyclers[gpu] = r;
}

static gstage_status allocate(int gpu, size_t size, void **data, gstage_error *failure) {
    WITHOUT_GIL(NULL, gstage_gpu_allocate(gpu, size, data, &error));
    *failure = error;
    return status;
}

static memory_block *make_block(gpu_recycler *r, size_t size) {
    memory_block *block = malloc(sizeof *block);
    if (!block)
        return (void *)PyErr_NoMemory();
    *block = (memory_block){.size = size, .owner = &r->blocks};
    gstage_error error;
    if (!allocate(r->gpu, size, &block->data, &error))
        return block;
    recycler_empty(&r->blocks);
    if (!allocate(r->gpu, size, &block->data, &error))
        return block;
    free(block);
    return (void *)raise_error(&error);
}

static void free_owner(PyObject *capsule) {
    recycler_return(PyCapsule_GetPointer(capsule, "gstage_gpu_block"));
}

static PyObject *current_gpu(PyObject *self, PyObject *unused) {
    (void)self, (void)unused;
    int gpu = 0;
    WITHOUT_GIL(NULL, gstage_gpu_current(&gpu, &error));
    return status ? raise_error(&error) : PyLong_FromLong(gpu);
}

/* Returns (address, an object that gives the memory back when it is freed). */
static PyObject *gpu_allocate(PyObject *self, PyObject *arguments) {
    (void)self;
    int gpu;
    Py_ssize_t bytes;
    gpu_recycler *r = PyArg_ParseTuple(arguments, "in", &gpu, &bytes) ? recycler_for(gpu) : NULL;
    if (!r)
        return NULL;
    size_t size = (size_t)bytes;
    memory_block *block = recycler_take(&r->blocks, &size, r->settled);
    if (!block && !(block = make_block(r, size)))
        return NULL;
    PyObject *owner = PyCapsule_New(block, "gstage_gpu_block", free_owner);
    if (!owner) {
        recycler_return(block);
        return NULL;
    }
    return Py_BuildValue("NN", PyLong_FromVoidPtr(block->data), owner);
}

/* Makes the idle blocks of this owner's GPU ready for use. */
static PyObject *gpu_settle(PyObject *self, PyObject *owner) {
    (void)self;
    const memory_block *block = PyCapsule_GetPointer(owner, "gstage_gpu_block");
    if (!block)
        return NULL;
    gpu_recycler *r = (gpu_recycler *)block->owner;
    uint64_t returns = r->blocks.returns;
    if (returns == r->settled)
        Py_RETURN_NONE;
    WITHOUT_GIL(NULL, gstage_stream_wait(block->data, GSTAGE_EVERY_STREAM, &error));
    if (!status && returns > r->settled)
        r->settled = returns;
    return none_or_raise(status, &error);
}

PyMethodDef device_memory_methods[] = {{"current_gpu", current_gpu, METH_NOARGS, NULL},
                                       {"gpu_allocate", gpu_allocate, METH_VARARGS, NULL},
                                       {"gpu_settle", gpu_settle, METH_O, NULL},
                                       {0}};
