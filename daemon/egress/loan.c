#include "daemon/egress/loan.h"

#include "daemon/disk/reading.h"

static void use_chunk(task *work) {
    tile_loan *loan = (tile_loan *)work;
    if (loan->use)
        loan->status = loan->use(loan);
    mailbox_post(loan->from->context->mail, work, loan->done);
}

static void report_unreadable(task *work) {
    tile_loan *loan = (tile_loan *)work;
    if (disk_has_freed(loan->from->context->disk, loan->log, loan->tile.address)) {
        loan->status = GSTAGE_STEP_GONE;
    } else if (!loan->from->has_warned) {
        log_line(LOG_WARNING, "a tile cannot be read back, and others may not: %s", loan->failure);
        loan->from->has_warned = true;
    }
    loan->done(work);
}

/* On one of the disk's threads. */
static void load_chunk(task *work) {
    tile_loan *loan = (tile_loan *)work;
    blob_ref blob = {loan->tile.address, loan->tile.row.chunk_size, loan->tile.checksum};
    const void *chunk = NULL;
    gstage_error cause;
    loan->status = disk_files_read_chunk(disk_get_files(loan->from->context->disk), loan->log, blob,
                                         &loan->loaded, &chunk, &cause);
    loan->tile.chunk = chunk;
    if (!loan->status) {
        use_chunk(work);
        return;
    }
    loan->failure = must_copy(cause.text);
    mailbox_post(loan->from->context->mail, work, report_unreadable);
}

static void find_chunk(task *work) {
    tile_loan *loan = (tile_loan *)work;
    const egress_context *context = loan->from->context;
    piece *home = loan->tile.home;
    if (home && piece_describe(home) == PIECE_LANDING) {
        piece_await_landing(home, work);
        return;
    }
    if (loan->from->has_stopped || (!home && !loan->tile.address))
        loan->status = GSTAGE_STEP_GONE;
    else if (home && piece_describe(home) == PIECE_DAMAGED)
        loan->status = GSTAGE_CORRUPT;
    work->run = home ? use_chunk : load_chunk;
    if (loan->status || (home && !loan->use))
        loan->done(work);
    else if (home)
        pool_submit(context->workers, work);
    else
        disk_submit(context->disk, work);
}

void loan_begin(tile_loan *loan, uint64_t part_id) {
    if (loan->tile.home)
        piece_acquire(loan->tile.home);
    else if (loan->tile.address)
        loan->log = part_describe(store_find_part(loan->from->context->store, part_id))->log;
    loan->task.run = find_chunk;
    find_chunk(&loan->task);
}

void loan_end(tile_loan *loan) {
    if (loan->tile.home)
        piece_release(loan->from->context->store, loan->tile.home);
    free(loan->loaded);
    free(loan->failure);
}

chunk_claim loan_claim(const tile_loan *loan, size_t elements) {
    return (chunk_claim){.data = loan->tile.chunk,
                         .size = loan->tile.row.chunk_size,
                         .checksum = loan->tile.checksum,
                         .elements = elements,
                         .element_size = loan->tile.element_size,
                         .is_mapped = loan->tile.lacks_checksum};
}
