/* The transport of a reader that has opened a recording. It reads the chunks from the files. */
#ifndef READER_TRANSPORT_RECORDED_H
#define READER_TRANSPORT_RECORDED_H

#include "client/reader/transport/transfer.h"

extern const tile_transport recorded_transport;

#endif
