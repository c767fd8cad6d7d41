/* The transport for small steps, whose chunks have come with the index. */
#ifndef READER_TRANSPORT_INLINE_H
#define READER_TRANSPORT_INLINE_H

#include "client/reader/transport/transfer.h"

extern const tile_transport inline_transport;

#endif
