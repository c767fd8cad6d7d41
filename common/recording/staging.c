#include "common/recording/staging.h"

#include "common/error.h"
#include "common/os/pool.h"
#include "common/recording/file.h"

#include <assert.h>
#include <semaphore.h>
#include <sys/mman.h>

#define BUFFER_BYTES (8 * MIB)
#define HUGE_PAGE (2 * MIB)

typedef struct stage {
    task task;
    char *bytes;
    size_t size;
    int fd;
    uint64_t offset;
    bool is_out; /* with the thread, until it posts `written` */
    sem_t written;
    int failure;
} stage;

struct staging {
    pool *thread;
    stage stages[2];
    stage *filling;
    int failure;
};

static void write_stage(task *self) {
    stage *full = (stage *)self;
    full->failure = file_write(full->fd, full->bytes, full->size, full->offset) ? 0 : errno;
    sem_post(&full->written);
}

gstage_status staging_create(staging **result, gstage_error *error) {
    staging *s = *result = calloc(1, sizeof *s);
    if (!s)
        return FAIL_MEMORY(error);
    s->filling = s->stages;
    for (stage *each = s->stages; each < s->stages + LENGTH(s->stages); each++) {
        each->task.run = write_stage;
        sem_init(&each->written, 0, 0);
        if (!(each->bytes = aligned_alloc(HUGE_PAGE, BUFFER_BYTES)))
            return FAIL_MEMORY(error);
        madvise(each->bytes, BUFFER_BYTES,
                MADV_HUGEPAGE); /* so that the disk gets large requests */
    }
    return pool_create(1, "disk-write", &s->thread, error);
}

void staging_destroy(staging *s) {
    if (!s)
        return;
    pool_destroy(s->thread);
    free(s->stages[0].bytes);
    free(s->stages[1].bytes);
    free(s);
}

void staging_aim(staging *s, int fd, uint64_t offset) {
    assert(!s->filling->size && offset % STAGING_BLOCK == 0);
    s->filling->fd = fd;
    s->filling->offset = offset;
}

uint64_t staging_offset(const staging *s) {
    return s->filling->offset + s->filling->size;
}

static void take_back(staging *s, stage *sent) {
    if (!sent->is_out)
        return;
    while (sem_wait(&sent->written))
        continue;
    s->failure = s->failure ? s->failure : sent->failure;
    sent->is_out = false;
    sent->size = 0;
}

/* Hands the buffer to the thread, and goes on with the other once that has been written. */
static stage *send_filled(staging *s) {
    stage *full = s->filling;
    uint64_t next = staging_offset(s);
    full->is_out = true;
    pool_submit(s->thread, &full->task);
    s->filling = &s->stages[full == s->stages];
    take_back(s, s->filling);
    staging_aim(s, full->fd, next);
    return full;
}

void staging_add(staging *s, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        stage *to = s->filling;
        size_t more = min_u64(size - done, BUFFER_BYTES - to->size);
        memcpy(to->bytes + to->size, (const char *)data + done, more);
        to->size += more;
        done += more;
        if (to->size == BUFFER_BYTES)
            send_filled(s);
    }
}

int staging_flush(staging *s) {
    stage *last = s->filling;
    size_t padded = round_up(last->size, STAGING_BLOCK);
    memset(last->bytes + last->size, 0, padded - last->size);
    last->size = padded;
    take_back(s, send_filled(s));
    int failure = s->failure;
    s->failure = 0;
    return failure;
}
