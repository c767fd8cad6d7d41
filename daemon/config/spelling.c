#include "daemon/config/spelling.h"

#include "common/util.h"

#include <ctype.h>
#include <strings.h>

enum { LONGEST_WORD = 40 };

static bool same_letter(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Counts the letters that are added, dropped, changed, or swapped with a neighbour. */
static size_t count_edits(const char *a, const char *b) {
    size_t edits[LONGEST_WORD + 1][LONGEST_WORD + 1];
    size_t rows = strnlen(a, LONGEST_WORD);
    size_t columns = strnlen(b, LONGEST_WORD);
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (!i || !j) {
                edits[i][j] = i + j;
                continue;
            }
            edits[i][j] = min_u64(edits[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]),
                                  min_u64(edits[i - 1][j], edits[i][j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1]))
                edits[i][j] = min_u64(edits[i][j], edits[i - 2][j - 2] + 1);
        }
    }
    return edits[rows][columns];
}

bool is_typo_of(const char *typed, const char *word) {
    return count_edits(typed, word) <= max_u64(1, strlen(word) / 4);
}

bool is_synonym_of(const char *typed, const char *word) {
    static const char *const families[][12] = {
        {"host", "cpu", "serial", "none", "off"},
        {"cuda", "gpu", "nvidia", "device"},
        {"kokkos", "hip", "rocm", "amd"},
        {"cpu", "host"},
        {"gpu", "cuda", "device"},
        {"ipc", "shm", "shared-memory", "cuda-ipc"},
        {"warning", "warn"},
        {"debug", "verbose", "trace"},
        {"block", "wait", "stall", "blocking"},
        {"drop", "discard", "skip", "overwrite", "nonblocking"},
        {"lossless", "on", "true", "yes", "blosc", "blosc2", "zstd", "lz4", "zlib", "gzip"},
        {"none", "off", "false", "no", "raw", "uncompressed"},
        {"error_bound", "abs", "abs_bound", "absolute_bound", "accuracy", "tolerance"},
        {"relative_bound", "rel", "rel_bound", "relative", "relative_error"},
        {"directory", "dir", "path", "folder", "location"},
        {"limit", "size", "max", "max_size", "quota", "capacity"},
        {"disk", "spill", "storage"},
        {"record", "recording", "save", "keep", "persist"},
        {"fill_value", "fill", "missing_value", "_FillValue"},
    };
    for (size_t i = 0; i < LENGTH(families); i++)
        for (size_t j = 1; !strcmp(families[i][0], word) && families[i][j]; j++)
            if (!strcasecmp(families[i][j], typed))
                return true;
    return false;
}

const char *typography_advice(const char *text, size_t size) {
    /* No-break, narrow, zero-width and ideographic spaces. */
    static const char *const spaces[] = {"\u00a0", "\u202f", "\u200b", "\u3000"};
    static const char *const quotes[] = {"\u201c", "\u201d", "\u201e", "\u2018",
                                         "\u201a", "\u00ab", "\u00bb", "\uff02"};
    static const char apostrophe[] = "\u2019";
    for (size_t i = 0; i < LENGTH(spaces); i++)
        if (memmem(text, size, spaces[i], strlen(spaces[i])))
            return "no-break spaces or the like; replace them with plain ones";
    bool has_quotes = size >= strlen(apostrophe) && !memcmp(text, apostrophe, strlen(apostrophe));
    for (size_t i = 0; i < LENGTH(quotes); i++)
        has_quotes |= memmem(text, size, quotes[i], strlen(quotes[i])) != NULL;
    return has_quotes
               ? "curly quotes, which YAML takes for letters; replace them with straight ones"
               : NULL;
}
