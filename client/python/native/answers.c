/* Statistics and histograms. */
#include "calls.h"
#include "methods.h"

/* Returns (count, mean, std) of a box, or of the whole variable if its start is None. The last
 * argument is the index of the block that the box is, or -1. */
static PyObject *find_statistics(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_reader *reader;
    const char *name;
    parsed_tuple start;
    parsed_tuple count;
    Py_ssize_t block;
    if (!PyArg_ParseTuple(arguments, "O&sO&O&n", parse_handle, &reader, &name, parse_tuple, &start,
                          parse_tuple, &count, &block))
        return NULL;
    gstage_region region = {.block = (size_t)block, .is_block = block >= 0};
    memcpy(region.start, start.values, sizeof region.start);
    memcpy(region.count, count.values, sizeof region.count);
    gstage_statistics found;
    WITHOUT_GIL(reader, gstage_find_statistics(reader, name, start.count < 0 ? NULL : &region,
                                               &found, &error));
    return status || PyErr_Occurred() ? raise_error(&error)
                                      : Py_BuildValue("Kdd", found.count, found.mean, found.std);
}

/* Returns the edges of a single bin that has all values. */
static PyObject *find_outer_edges(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_reader *reader;
    const char *name;
    double edges[2];
    if (!PyArg_ParseTuple(arguments, "O&s", parse_handle, &reader, &name))
        return NULL;
    WITHOUT_GIL(reader, gstage_find_edges(reader, name, NULL, 1, edges, &error));
    return status || PyErr_Occurred() ? raise_error(&error)
                                      : Py_BuildValue("dd", edges[0], edges[1]);
}

/* The edges and the counts are addresses. */
static PyObject *histogram(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_reader *reader;
    const char *name;
    Py_ssize_t bins;
    const double *edges;
    uint64_t *counts;
    if (!PyArg_ParseTuple(arguments, "O&snO&O&", parse_handle, &reader, &name, &bins, parse_handle,
                          &edges, parse_handle, &counts))
        return NULL;
    WITHOUT_GIL(reader, gstage_histogram(reader, name, (size_t)bins, edges, counts, &error));
    return none_or_raise(status, &error);
}

PyMethodDef answer_methods[] = {{"find_statistics", find_statistics, METH_VARARGS, NULL},
                                {"find_outer_edges", find_outer_edges, METH_VARARGS, NULL},
                                {"histogram", histogram, METH_VARARGS, NULL},
                                {0}};
