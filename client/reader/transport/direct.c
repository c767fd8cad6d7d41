#include "client/reader/transport/direct.h"

#include "common/codec/chunk.h"
#include "common/os/permit.h"

#include <assert.h>
#include <gstage/backend.h>
#include <sys/uio.h>
#include <unistd.h>

/* Chunks that are closer together than this are copied in one piece. */
enum { WIDEST_GAP = 64 };

/* An arrival's `transport_state`. */
typedef struct location {
    int pid;
    uint64_t address;
} location;

static location location_of(const arrival *tile) {
    location found;
    memcpy(&found, (const void *)tile->transport_state, sizeof found);
    return found;
}

/* Copies as many chunks as fit into the thread's buffer, with one system call. Their checksums are
 * taken of that copy, so a daemon that reuses the memory meanwhile cannot cause a wrong value. */
static size_t load_chunks(arrival *tiles, size_t most) {
    assert(most <= TUNING_BATCH_TILES);
    const size_t room = gstage_chunk_bound(GSTAGE_TILE_BYTES);
    const int pid = location_of(tiles).pid;
    struct iovec pieces[TUNING_BATCH_TILES];
    size_t offsets[TUNING_BATCH_TILES];
    size_t count = 0;
    size_t piece_count = 0;
    size_t size = 0;
    for (uint64_t end = 0; count < most && tiles[count].load == load_chunks; count++) {
        location at = location_of(&tiles[count]);
        size_t length = tiles[count].chunk.size;
        if (count && (at.pid != pid || size + WIDEST_GAP + length > room))
            break;
        bool joins = count && at.address - end < WIDEST_GAP;
        if (!joins)
            pieces[piece_count++] = (struct iovec){(void *)(uintptr_t)at.address, 0};
        size_t gap = joins ? at.address - end : 0;
        pieces[piece_count - 1].iov_len += gap + length;
        offsets[count] = size + gap;
        size += gap + length;
        end = at.address + length;
    }
    char *copy = chunk_thread_buffer(1);
    bool copied = copy && size <= room &&
                  process_vm_readv(pid, &(struct iovec){copy, size}, 1, pieces, piece_count, 0) ==
                      (ssize_t)size;
    for (size_t i = 0; i < count && copied; i++)
        tiles[i].chunk.data = copy + offsets[i];
    return count;
}

gstage_status direct_submit(transfer *t, tile_fetch *fetch, uint64_t checksum, uint64_t address,
                            gstage_error *error) {
    location at = {t->peers[fetch->slab->daemon]->direct.pid, address};
    assert(at.pid);
    arrival *tile = decoder_prepare(t->decoder, fetch, checksum);
    if (!tile)
        return FAIL_MEMORY(error);
    tile->chunk.size = tile_fetch_chunk_size(fetch);
    tile->load = load_chunks;
    memcpy((void *)tile->transport_state, &at, sizeof at);
    t->bytes += tile->chunk.size;
    return decoder_submit(t->decoder, error);
}

/* Takes the tiles whose addresses came with the index, unless the daemon is to cut them. */
static gstage_status direct_fetch(transfer *t, gstage_error *error) {
    for (tile_fetch *fetch = t->fetches; fetch < t->fetches + t->count; fetch++) {
        if (!fetch->slab->located || !direct_can_reach(t->peers[fetch->slab->daemon]) ||
            tile_fetch_request(fetch, &(box){0}).ndim)
            continue;
        const carried_tile *carried = transfer_carried(t, fetch);
        TRY(direct_submit(t, fetch, carried->checksum, carried->address, error));
    }
    return GSTAGE_OK;
}

static void direct_attach(peer *daemon) {
    bool is_local = network_endpoint(daemon->network, &daemon->contact) == daemon->contact.local;
    daemon->direct.pid = is_local ? (int)strtol(daemon->contact.pid, NULL, 10) : 0;
    daemon->direct.permit = daemon->direct.pid ? permit_request(&daemon->contact) : -1;
}

static void direct_detach(peer *daemon) {
    if (daemon->direct.permit >= 0)
        close(daemon->direct.permit);
}

const tile_transport direct_transport = {direct_attach, direct_detach, direct_fetch};
