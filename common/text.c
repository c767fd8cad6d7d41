#include "common/text.h"

#include "common/error.h"
#include "common/util.h"

#include <inttypes.h>

bool text_is_utf8(const char *text, size_t size) {
    static const uint32_t smallest[] = {0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text;
    for (size_t at = 0; at < size;) {
        uint32_t point = bytes[at++];
        if (point < 0x80)
            continue;
        size_t more = (point >= 0xc0) + (point >= 0xe0) + (point >= 0xf0);
        if (more == 0 || point >= 0xf8 || more > size - at)
            return false;
        point &= 0x3fU >> more;
        for (size_t i = 0; i < more; i++, at++) {
            if ((bytes[at] & 0xc0) != 0x80)
                return false;
            point = point << 6 | (bytes[at] & 0x3f);
        }
        if (point < smallest[more] || point > 0x10ffff || (point >= 0xd800 && point < 0xe000))
            return false;
    }
    return true;
}

gstage_status name_check(const char *what, const char *name, gstage_error *error) {
    if (!name || !*name)
        return FAIL(error, GSTAGE_INVALID, "the %s name is empty", what);
    size_t size = strnlen(name, GSTAGE_MAX_NAME + 1);
    if (size > GSTAGE_MAX_NAME)
        return FAIL(error, GSTAGE_TOO_LARGE, "the %s name is longer than %d bytes", what,
                    GSTAGE_MAX_NAME);
    if (!text_is_utf8(name, size))
        return FAIL(error, GSTAGE_INVALID, "the %s name is not valid UTF-8", what);
    return GSTAGE_OK;
}

/* Writes the escaped form of the byte or control character at `*text`, and steps over it. */
static size_t escape(const char **text, char out[8]) {
    const uint8_t *at = (const uint8_t *)(*text)++;
    if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) {
        (*text)++;
        return (size_t)snprintf(out, 8, "\\u%04x", at[1]);
    }
    if (*at < 0x20 || *at == 0x7f)
        return (size_t)snprintf(out, 8, "\\u%04x", *at);
    return (size_t)snprintf(out, 8, "%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
}

void text_print_quoted(FILE *file, const char *text) {
    char piece[8];
    fputc('"', file);
    while (*text)
        fwrite(piece, 1, escape(&text, piece), file);
    fputc('"', file);
}

phrase text_quote(const char *text) {
    phrase result = {"\""};
    size_t length = 1;
    while (*text && length < sizeof result.text - 16)
        length += escape(&text, result.text + length);
    snprintf(result.text + length, 5, "%s\"", *text ? "..." : "");
    return result;
}

phrase text_size(uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    double value = (double)bytes;
    for (; value >= 1024; unit++)
        value /= 1024;
    phrase result;
    snprintf(result.text, sizeof result.text, "%.*f %s", value == (int)value ? 0 : 2, value,
             units[unit]);
    return result;
}

phrase text_tuple(int count, const uint64_t *values) {
    phrase result = {"("};
    size_t length = 1;
    for (int i = 0; i < count; i++)
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%" PRIu64,
                                   i ? ", " : "", values[i]);
    result.text[length] = ')';
    return result;
}
