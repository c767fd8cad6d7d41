/* The store's memory, and the parts that hold it. A part is what one rank put into one step, or one
 * version of a static variable or attribute. Only the loop thread uses any of this. */
#ifndef DAEMON_PART_H
#define DAEMON_PART_H

#include "common/os/pool.h"
#include "common/wire/protocol.h"
#include "daemon/store/heap.h"
#include "daemon/store/shares.h"

typedef struct store store;
typedef struct part part;
typedef VECTOR(part *) part_list;

/* A stretch of the heap. It goes back when its part, and every send from it, are done. */
typedef struct piece piece;

typedef struct store_usage {
    size_t data, data_limit;
    size_t index, index_limit; /* memory from malloc that grows with the steps */
    size_t persistent_index;   /* what the current attributes and static variables take of that */
    size_t stranded;           /* data that only unfinished sends still hold */
} store_usage;

gstage_status store_open(size_t data_limit, size_t index_limit, store **result,
                         gstage_error *error);
void store_close(store *s);
store_usage store_measure(const store *s);
const heap *store_heap(const store *s);
share_table *store_shares(const store *s);

/* Room for chunks, as heap_take and heap_give have it. */
gstage_extent store_take(store *s, size_t least, size_t wish);
void store_give(store *s, const uint8_t *data, size_t size);

/* Both take negative amounts too. */
void store_charge_index(store *s, int64_t bytes);
void store_count_persistent(store *s, int64_t bytes);

typedef struct stored_tile {
    const uint8_t *chunk; /* NULL if it is only on the disk */
    piece *home;
    uint64_t checksum;
    tile_row row;
    uint32_t element_size;
    bool lacks_checksum;  /* whoever needs it takes it, with stored_tile_checksum */
    const void *in_arena; /* where the GPU has its values while its piece is landing; or NULL */
    uint64_t address;     /* of its chunk in its part's log on the disk; or 0 */
} stored_tile;

/* Any thread may call this, once the tile has landed and while its piece is held. */
uint64_t stored_tile_checksum(const stored_tile *tile);

/* NULL, or all zero, if there is no such part or tile, or it is gone. */
const part *store_find_part(const store *s, uint64_t id);
stored_tile store_find_tile(const store *s, uint64_t part_id, uint64_t number);

/* Where a reader that maps the store finds a tile. */
carried_tile store_locate(store *s, const stored_tile *tile);

void piece_acquire(piece *p);
void piece_release(store *s, piece *p);

/* A piece is landing while a GPU is still copying its bytes to it, and is held for that time. Its
 * arena may be reused only after the end. A piece that has not arrived is damaged. */
void piece_begin_landing(piece *p);
void piece_end_landing(store *s, piece *p, bool has_arrived);

typedef enum piece_state { PIECE_LANDED, PIECE_LANDING, PIECE_DAMAGED } piece_state;

piece_state piece_describe(const piece *p);

/* Runs a task on the loop thread, at the end of the landing. */
void piece_await_landing(piece *p, task *work);

/* The names of a static variable (with an empty `attribute`), or of an attribute. */
typedef struct persistent_name {
    const char *variable, *attribute;
} persistent_name;

/* Never 0, which is the key of a step's own part. */
uint64_t persistent_key(persistent_name name);

/* Names a series of files on the disk. All zero is none. */
typedef struct log_name {
    uint64_t id;
    bool is_recording;
} log_name;

typedef struct part_facts {
    uint64_t id; /* 0 until it is sealed */
    uint32_t rank;
    uint64_t key;
    unsigned missed_because;        /* if it has failed */
    bool withdrawn;                 /* a version that is not to replace the one before it */
    bool lost;                      /* a version that only says that the contents are not here */
    size_t data_bytes, index_bytes; /* that it takes of the store */
    size_t chunk_bytes;             /* wherever they are */
    log_name log;                   /* that has some of its chunks, or all */
    bool is_saved;                  /* the log has all of it */
    bool is_displaced;              /* some of its chunks are only there */
    span records;
    uint64_t checksum; /* of the records, once it is sealed */
    const stored_tile *tiles;
    size_t tile_count;
} part_facts;

/* `name` is NULL for a step's own part. */
part *part_create(store *s, uint32_t rank, const persistent_name *name);

/* Makes a sealed part of one that was read from the disk. It takes nothing of the store's budgets,
 * and the chunks that its tiles point to stay the caller's. */
part *part_create_loaded(store *s, uint32_t rank, log_name log, span records,
                         const stored_tile *tiles, size_t tile_count);

/* A part lasts until it has been destroyed once more than it has been acquired. */
void part_acquire(part *p);
void part_destroy(part *p);
void parts_destroy(part_list *parts);
const part_facts *part_describe(const part *p);

/* Whether every piece has landed undamaged. */
bool part_has_landed(const part *p);
bool part_is_damaged(const part *p);

/* Adds tiles that part_set_tile is to fill in, and returns the number of the first. */
size_t part_add_tiles(part *p, size_t count);
void part_set_tile(part *p, size_t number, stored_tile tile);

/* Keeps the used bytes of an extent, and gives back the rest. NULL if none are used. */
piece *part_adopt(part *p, const gstage_extent *extent);

void part_add_records(part *p, span records);
void part_replace_records(part *p, span records);

/* The first cause stands. */
void part_fail(part *p, unsigned missed_because);
void part_withdraw(part *p);

/* Frees the contents of a version, and leaves a record that tells readers so. */
void part_mark_lost(part *p);

/* Gives the part the id by which readers name it. Its contents do not change after this. */
void part_seal(part *p);

/* Notes that a tile's chunk is on the disk too; or that the whole part is. */
void part_set_address(part *p, log_name log, size_t number, uint64_t address, uint64_t checksum);
void part_mark_saved(part *p, log_name log);

/* Frees the pieces whose chunks are all on the disk. False if there are none. */
bool part_displace(part *p);

/* The disk no longer has any of a part that is not displaced. */
void part_forget_disk(part *p);

#endif
