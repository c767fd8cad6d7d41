/* What someone meant to type, and what an editor made of it. */
#ifndef DAEMON_SPELLING_H
#define DAEMON_SPELLING_H

#include <stdbool.h>
#include <stddef.h>

/* Whether `typed` is `word` but for a slip of the fingers. A word that is merely the nearest is no
 * suggestion: "on" is nearer to "none" than to "lossless". */
bool is_typo_of(const char *typed, const char *word);

/* Whether other programs say `typed` where gstage says `word`. */
bool is_synonym_of(const char *typed, const char *word);

/* Says what to do about curly quotes, or spaces that are not the plain one. NULL if there are none.
 * An apostrophe inside a word is not a quote. */
const char *typography_advice(const char *text, size_t size);

#endif
