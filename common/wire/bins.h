/* The messages with which a reader has a daemon count tiles into bins; see docs/protocol.md. */
#ifndef COMMON_WIRE_BINS_H
#define COMMON_WIRE_BINS_H

#include "common/array/histogram.h"
#include "common/wire/wire.h"

enum bins_kind {
    PROTOCOL_COUNT = 12, /* count_request */
    PROTOCOL_BINS = 25,  /* bins_reply */
};

/* The limits of one request, and the most that a connection may have unanswered. */
enum { COUNT_MOST_BINS = 4096, COUNT_MOST_TILES = 256, COUNT_MOST_REQUESTS = 2 };

typedef struct counted_tile {
    uint64_t part, tile;
    uint32_t codec, elements;
} counted_tile;

typedef struct count_request {
    uint32_t type;
    missing_set missing;
    size_t bins;
    double edges[COUNT_MOST_BINS], top; /* as a histogram has them */
    uint32_t tile_count;
    counted_tile tiles[COUNT_MOST_TILES];
} count_request;

void wire_count_request(wire *w, count_request *message);

/* `result` has the request's number of bins, and room for their counts. */
void wire_bins_reply(wire *w, uint32_t *status, histogram *result);

#endif
