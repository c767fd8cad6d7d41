/* Names, and printing them and numbers for people and for JSON. */
#ifndef COMMON_TEXT_H
#define COMMON_TEXT_H

#include <gstage/types.h>
#include <stdio.h>

typedef char name_buffer[GSTAGE_MAX_NAME + 1];

/* Returned by value, so that it can stand in a printf argument list. */
typedef struct phrase {
    char text[400];
} phrase;

bool text_is_utf8(const char *text, size_t size);

/* `what` names the argument in the message: "stream", "variable". */
gstage_status name_check(const char *what, const char *name, gstage_error *error);

/* A JSON string, which is also safe on a terminal: control characters are escaped. */
void text_print_quoted(FILE *file, const char *text);

/* The same for messages; an overlong text is cut short. */
phrase text_quote(const char *text);

phrase text_size(uint64_t bytes);                     /* 1.50 GiB */
phrase text_tuple(int count, const uint64_t *values); /* (4, 5) */

#endif
