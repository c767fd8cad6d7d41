/* Rows that come in batches, in columns that only ever widen. The head is printed again whenever
 * they do. A row is one line, unless that would be too wide for the terminal. */
#ifndef CLI_TABLE_H
#define CLI_TABLE_H

#include "common/text.h"

enum { TABLE_COLUMNS = 11 };

typedef struct column {
    const char *head;
    bool to_left;
    bool optional; /* left out until it has a cell */
    bool is_spare; /* left out if the terminal is too narrow for all */
    bool yields;   /* narrows for the terminal; a cell that is then too long ends its line */
} column;

typedef struct table {
    const column *columns;
    int count, gap;
    int needed[TABLE_COLUMNS], shown[TABLE_COLUMNS];
} table;

/* A batch is measured row by row, begun, and printed row by row. Empty cells are shown as "-". */
void table_measure(table *t, const phrase *cells);
void table_begin(table *t);
void table_print(const table *t, const phrase *cells);

#endif
