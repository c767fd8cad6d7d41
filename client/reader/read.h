/* Reading a variable: the index plans the read, and the transports carry it out. */
#ifndef READER_READ_H
#define READER_READ_H

#include "client/reader/index/variable.h"
#include "client/reader/transport/transfer.h"

/* Finds a variable of the open step. If there is none, the error lists those that there are. */
gstage_status reader_find_variable(gstage_reader *r, const char *name, variable **result,
                                   gstage_error *error);

/* A transfer of these tiles of the open step, which has yet to be made. */
transfer reader_transfer(gstage_reader *r, tile_fetch_list *fetches);

#endif
