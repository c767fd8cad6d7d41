#include "common/wire/wire.h"

#include "common/text.h"

#include <msgpack.h>

bool buffer_append(buffer *to, const void *data, size_t size) {
    if (!VECTOR_RESERVE(to, size))
        return false;
    if (size)
        memcpy(to->items + to->count, data, size);
    to->count += size;
    return true;
}

static int append(void *context, const char *data, size_t size) {
    wire *w = context;
    w->failed = w->failed || !buffer_append(w->out, data, size);
    return 0;
}

#define PACKER(w) (&(msgpack_packer){.data = (w), .callback = append})

/* msgpack-c allocates for arrays and maps by their declared length, so they never get to it. */
static bool opens_container(uint8_t first) {
    return (first >= 0x80 && first <= 0x9f) || (first >= 0xdc && first <= 0xdf);
}

static bool take(wire *w, msgpack_object_type type, msgpack_object *object) {
    wire_require(w, w->in.size && !opens_container((uint8_t)w->in.data[0]));
    if (w->failed)
        return false;
    size_t used = 0;
    msgpack_zone unused = {0};
    msgpack_unpack_return result = msgpack_unpack(w->in.data, w->in.size, &used, &unused, object);
    wire_require(w, result > MSGPACK_UNPACK_CONTINUE && object->type == type);
    if (w->failed)
        return false;
    w->in.data += used;
    w->in.size -= used;
    return true;
}

void wire_u64(wire *w, uint64_t *value) {
    msgpack_object object;
    if (w->out) {
        msgpack_pack_uint64(PACKER(w), *value);
    } else if (!w->failed && w->in.size && (uint8_t)*w->in.data < 0x80) { /* most are one byte */
        *value = (uint8_t)*w->in.data++;
        w->in.size--;
    } else {
        *value = take(w, MSGPACK_OBJECT_POSITIVE_INTEGER, &object) ? object.via.u64 : 0;
    }
}

void wire_u32(wire *w, uint32_t *value, uint32_t most) {
    uint64_t wide = w->out ? *value : 0;
    wire_u64(w, &wide);
    wire_require(w, wide <= most);
    if (!w->out)
        *value = w->failed ? 0 : (uint32_t)wide;
}

void wire_bool(wire *w, bool *value) {
    uint32_t number = w->out && *value;
    wire_u32(w, &number, 1);
    *value = number;
}

void wire_tuple(wire *w, uint32_t count, uint64_t *values) {
    for (uint32_t i = 0; i < count; i++)
        wire_u64(w, &values[i]);
}

void wire_bytes(wire *w, span *value) {
    msgpack_object object;
    if (w->out) {
        wire_require(w, value->size <= UINT32_MAX);
        msgpack_pack_bin(PACKER(w), value->size);
        msgpack_pack_bin_body(PACKER(w), value->data, value->size);
    } else if (take(w, MSGPACK_OBJECT_BIN, &object) && object.via.bin.size) {
        *value = (span){object.via.bin.ptr, object.via.bin.size};
    } else {
        *value = (span){"", 0};
    }
}

void wire_fixed(wire *w, void *value, size_t size) {
    span bytes = {value, size};
    wire_bytes(w, &bytes);
    wire_require(w, bytes.size == size);
    if (!w->out && !w->failed)
        memcpy(value, bytes.data, size);
}

void wire_text(wire *w, char *text, size_t capacity) {
    if (w->out) {
        msgpack_pack_str(PACKER(w), strlen(text));
        msgpack_pack_str_body(PACKER(w), text, strlen(text));
        return;
    }
    msgpack_object object;
    text[0] = '\0';
    if (!take(w, MSGPACK_OBJECT_STR, &object) || !object.via.str.size)
        return;
    msgpack_object_str found = object.via.str;
    wire_require(w, found.size < capacity && !memchr(found.ptr, 0, found.size) &&
                        text_is_utf8(found.ptr, found.size));
    if (w->failed)
        return;
    memcpy(text, found.ptr, found.size);
    text[found.size] = '\0';
}

/* The text goes as bytes: it may hold a path, or have been cut inside a character. */
void wire_error(wire *w, gstage_error *error) {
    uint32_t status = w->out ? error->status : 0;
    span text = {error->text, w->out ? strlen(error->text) : 0};
    wire_u32(w, &status, GSTAGE_SYSTEM_ERROR);
    wire_bytes(w, &text);
    if (w->out)
        return;
    error->status = status;
    snprintf(error->text, sizeof error->text, "%.*s", (int)min_u64(text.size, sizeof error->text),
             text.data);
}
