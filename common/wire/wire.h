/* Serialization, for both ends of both protocols.
 *
 * A message is a flat run of MessagePack scalars. Its layout is one function that calls the field
 * functions below, and that function both writes and reads. Reading allocates nothing. After the
 * first bad field `failed` is set and further calls do nothing. */
#ifndef COMMON_WIRE_WIRE_H
#define COMMON_WIRE_WIRE_H

#include "common/util.h"

#include <gstage/types.h>

typedef VECTOR(char) buffer;

bool buffer_append(buffer *to, const void *data, size_t size);

/* Points into the message that it was read from. */
typedef struct span {
    const char *data;
    size_t size;
} span;

typedef struct wire {
    buffer *out; /* NULL when reading */
    span in;
    bool failed;
} wire;

static inline wire wire_writer(buffer *out) {
    return (wire){.out = out};
}

static inline wire wire_reader(span in) {
    return (wire){.in = in};
}

static inline bool wire_has_more(const wire *w) {
    return !w->failed && w->in.size > 0;
}

static inline void wire_require(wire *w, bool condition) {
    w->failed |= !condition;
}

void wire_u64(wire *w, uint64_t *value);
void wire_u32(wire *w, uint32_t *value, uint32_t most);
void wire_bool(wire *w, bool *value);
void wire_tuple(wire *w, uint32_t count, uint64_t *values);
void wire_bytes(wire *w, span *value);
void wire_fixed(wire *w, void *value, size_t size);

/* UTF-8 without NUL, shorter than `capacity`. */
void wire_text(wire *w, char *text, size_t capacity);

/* Writes a message's kind. */
static inline void wire_kind(wire *w, uint32_t kind) {
    wire_u32(w, &kind, UINT32_MAX);
}

void wire_error(wire *w, gstage_error *error);

#endif
