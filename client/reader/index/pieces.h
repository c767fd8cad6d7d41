/* Which block each element of a variable's global array comes from. The result is a list of pieces:
 * boxes that do not overlap, each of which lies in one block. */
#ifndef READER_INDEX_PIECES_H
#define READER_INDEX_PIECES_H

#include "client/reader/index/persistent.h"
#include "client/reader/index/variable.h"

/* Cuts the examined variable's blocks as its attributes say, and builds its tree. An overlap that
 * they do not settle is no failure here: it becomes the variable's `conflict`. */
gstage_status pieces_arrange(const persistent_set *attributes, variable *v, gstage_error *error);

/* Fails if the variable has such a conflict, and so no global array. */
gstage_status pieces_check(const variable *v, gstage_error *error);

gstage_region pieces_at(const variable *v, size_t index);

/* A block without its ghost layers. */
box pieces_interior(const variable *v, size_t block);

#endif
