/* The module's functions for writers and for readers, which _native.pyi lists. */
#ifndef NATIVE_METHODS_H
#define NATIVE_METHODS_H

#include "convert.h"

extern PyMethodDef writer_methods[], reader_methods[];

#endif
