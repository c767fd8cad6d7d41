/* The module's functions from each of its files, which _native.pyi lists. */
#ifndef NATIVE_METHODS_H
#define NATIVE_METHODS_H

#include "convert.h"

extern PyMethodDef writer_methods[], reader_methods[], worker_methods[], dlpack_methods[];
extern PyMethodDef answer_methods[];
extern PyMethodDef host_memory_methods[], device_memory_methods[], reference_methods[];

#endif
