/* gstage._native: the C API, call for call. Handles are integers, which the Python layer owns. */
#include "calls.h"
#include "methods.h"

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
    static PyMethodDef methods[] = {{"stream_order", stream_order, METH_VARARGS, NULL},
                                    {"stream_wait", stream_wait, METH_VARARGS, NULL},
                                    {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "gstage._native",
                                     .m_size = -1, .m_methods = methods};
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddFunctions(module, writer_methods) ||
                   PyModule_AddFunctions(module, reader_methods) ||
                   PyModule_AddFunctions(module, worker_methods) ||
                   PyModule_AddFunctions(module, answer_methods) ||
                   PyModule_AddFunctions(module, reference_methods) ||
                   PyModule_AddFunctions(module, dlpack_methods) ||
                   PyModule_AddFunctions(module, host_memory_methods) ||
                   PyModule_AddFunctions(module, device_memory_methods) ||
                   PyModule_AddStringConstant(module, "VERSION", GSTAGE_VERSION)))
        Py_CLEAR(module);
    return module;
}
