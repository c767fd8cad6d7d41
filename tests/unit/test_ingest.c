/* Drives ingest with a writer's messages, on a real store and ledger. The encoder is the test's
 * own, so that jobs can be held back, finished in any order, and failed. */
#include "common/codec/codec.h"
#include "daemon/ingest/arena.h"
#include "daemon/ingest/ingest.h"
#include "tests/support/samples.h"
#include "tests/support/unit.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum { HOST, GPU, ENGINES };
enum { SLOTS = 8, SLOT_VALUES = 1 << 17, SLOT_BYTES = SLOT_VALUES * sizeof(float) };
enum { TRIALS = 200, EVENTS = 120, PERIOD = 1000 };

#define RELATIVE_BOUND 0.01

/* A place for one slab in the arena. */
typedef struct slot {
    float *data;
    uint64_t sequence; /* 0 if the slot is free */
    uint64_t block;
    bool is_late; /* its bytes are not there yet */
} slot;

typedef struct block {
    uint64_t step, count;
    bool is_bounded;
    bool scan_failed;
} block;

typedef struct step {
    uint64_t blocks;
    bool cancelled, job_failed, refused, read;
    bool landing_failed; /* after the step may have been published */
} step;

typedef struct pending_job {
    encode_job *job;
    bool has_run;
} pending_job;

struct engine {
    engine_facts facts;
    arena_budget budget;
};

/* The encoder's functions take no context, so there is one rig. */
static struct rig {
    uint64_t trial, seed;
    config settings;
    store *store;
    ledger *ledger;
    engine engines[ENGINES];
    encoder_facts encoder;
    ingest *ingest;
    ingest_activity activity;
    VECTOR(pending_job) jobs;
    bool fails_jobs;
    bool is_random; /* jobs may fail, or finish at once */
    size_t arena_reads, downloads, tile_jobs[ENGINES];

    writer *writer; /* NULL once it has gone */
    channel daemon_end, writer_end;
    _Atomic uint32_t *flags;
    uint32_t segments[ENGINES];
    slot slots[ENGINES][SLOTS];
    control_progress progress;
    bool is_blocked;
    uint64_t last_sequence, block_count, ended;
    block blocks[EVENTS];
    step steps[EVENTS + 1];

    ledger_reader *reader;
    bool reads_on_gpu;
    seek_request question;
} g;

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_msg("seed %" PRIu64 ": %s", g.trial, #condition);                                 \
    } while (0)

static uint64_t pick(uint64_t count) {
    return random_below(&g.seed, count);
}

/* Every value tells which block it is of. */
static float value_at(uint64_t block_id, uint64_t index) {
    return (float)(block_id * PERIOD + index % PERIOD);
}

/* The encoder. It stores tiles as they are. */

static void run_tile(gstage_tile *tile, bool fails) {
    const float *values = tile->data;
    EXPECT(values[0] >= 0); /* The writer fills the slots that are its own with -1. */
    block *of = &g.blocks[(uint64_t)values[0] / PERIOD];
    if (fails) {
        *(tile->sink ? &g.steps[of->step].job_failed : &of->scan_failed) = true;
    } else if (tile->sink) {
        tile->chunk_size = tile->count[0] * sizeof(float);
        tile->chunk =
            memcpy(gstage_sink_take(tile->sink, tile->chunk_size), values, tile->chunk_size);
        tile->moments.count = tile->count[0];
    } else {
        tile->range = reference_range(GSTAGE_FLOAT32, values, min_u64(tile->count[0], PERIOD));
    }
}

static void run_job(encode_job *job) {
    bool fails = g.fails_jobs || (g.is_random && !pick(25));
    if (fails)
        error_format(&job->error, GSTAGE_SYSTEM_ERROR, 0, "the test has failed this job");
    if (job->transfer.size) {
        if (!fails)
            memcpy(job->transfer.to, job->transfer.from, job->transfer.size);
        return;
    }
    for (size_t i = 0; i < job->work.tile_count; i++)
        run_tile(&job->work.tiles[i], fails);
    /* A GPU's chunks land later. Its arena is needed until then for uncompressed ones. */
    bool lands = engine_is_gpu(job->engine) && job->extent_count && !fails;
    if (lands)
        job->placed(job);
    bool needs_arena = false;
    EACH_TILE (tile, job) {
        needs_arena |= lands && tile->codec == GSTAGE_CODEC_NONE;
        if (lands && tile->codec == GSTAGE_CODEC_NONE)
            memset(tile->chunk, 0xff, tile->chunk_size);
    }
    if (!needs_arena)
        job->consumed(job);
}

static void land_job(encode_job *job) {
    if (!engine_is_gpu(job->engine) || job->error.status)
        return;
    bool fails = g.is_random && !pick(25);
    EACH_TILE (tile, job) {
        if (!tile->sink || tile->codec != GSTAGE_CODEC_NONE)
            continue;
        const float *values = tile->data;
        EXPECT(values[0] >= 0);
        if (fails) {
            error_format(&job->error, GSTAGE_GPU_ERROR, 0, "the test has failed this landing");
            g.steps[g.blocks[(uint64_t)values[0] / PERIOD].step].landing_failed = true;
        } else {
            memcpy(tile->chunk, values, tile->chunk_size);
        }
    }
}

/* Takes a job one stage on: first it runs, and then it finishes. */
static void advance_job(size_t index) {
    pending_job chosen = g.jobs.items[index];
    if (!chosen.has_run) {
        g.jobs.items[index].has_run = true;
        run_job(chosen.job);
        return;
    }
    VECTOR_REMOVE(&g.jobs, index, 1);
    land_job(chosen.job);
    chosen.job->engine->facts.jobs--;
    chosen.job->finished(chosen.job);
}

static void add_job(encode_job *job) {
    job->engine->facts.jobs++;
    must(VECTOR_PUSH(&g.jobs, (pending_job){job, false}));
}

void engine_submit(encode_job *job) {
    bool on_gpu = engine_is_gpu(job->engine);
    g.tile_jobs[on_gpu] += job->extent_count > 0;
    add_job(job);
    if (g.is_random && !on_gpu && !pick(4)) {
        advance_job(g.jobs.count - 1);
        advance_job(g.jobs.count - 1);
    }
}

void engine_download(encode_job *job) {
    EXPECT(engine_is_gpu(job->engine));
    g.downloads++;
    add_job(job);
}

bool engine_is_busy(const engine *on) {
    return on->facts.jobs >= 3;
}

const engine_facts *engine_describe(const engine *on) {
    return &on->facts;
}

arena_budget *engine_budget(engine *on) {
    return &on->budget;
}

engine *engine_host(const engine *on) {
    (void)on;
    return &g.engines[HOST];
}

gstage_status engine_create_arena(const engine *gpu, gstage_arena *memory, gstage_error *error) {
    (void)gpu;
    return shared_memory_create(memory, error);
}

void engine_destroy_arena(const engine *gpu, const gstage_arena *memory) {
    (void)gpu;
    munmap(memory->data, memory->size);
}

size_t engine_tile_cost(const engine *gpu, const gstage_tile *tile) {
    (void)gpu;
    return gstage_tile_bytes(tile);
}

void engine_share_memory(engine *gpu) {
    (void)gpu;
}

void encoder_flush(const encoder *e) {
    (void)e;
}

void engine_on_recall(engine *gpu, void (*notify)(engine *gpu, void *context), void *context) {
    (void)gpu, (void)notify, (void)context;
}

gstage_status engine_enter(const engine *on, gstage_error *error) {
    (void)on, (void)error;
    return GSTAGE_OK;
}

const encoder_facts *encoder_describe(const encoder *e) {
    (void)e;
    return &g.encoder;
}

engine *encoder_find_gpu(const encoder *e, const uint8_t uuid[16]) {
    (void)e, (void)uuid;
    return &g.engines[GPU];
}

bool encoder_is_idle(const encoder *e) {
    (void)e;
    return !g.jobs.count;
}

/* The writer */

static void *map_next_fd(size_t size) {
    int fd = channel_take_fd(&g.writer_end);
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    EXPECT(data != MAP_FAILED);
    close(fd);
    return data;
}

static void take_grant(wire *message) {
    control_grant grant = {0};
    wire_control_grant(message, &grant);
    EXPECT(grant.route == ROUTE_MAPPED && grant.size == SLOTS * SLOT_BYTES);
    int on = g.slots[HOST][0].data ? GPU : HOST;
    g.segments[on] = grant.segment;
    float *data = map_next_fd(grant.size);
    for (size_t i = 0; i < SLOTS; i++)
        g.slots[on][i].data = data + i * SLOT_VALUES;
}

static void fill_slot(slot *s, bool with_values) {
    for (uint64_t i = 0; i < g.blocks[s->block].count; i++)
        s->data[i] = with_values ? value_at(s->block, i) : -1;
}

static void take_progress(wire *message) {
    control_progress before = g.progress;
    wire_control_progress(message, &g.progress);
    EXPECT(g.progress.released >= before.released && g.progress.released <= g.last_sequence);
    EXPECT(g.progress.stored >= before.stored && g.progress.stored <= g.ended);
    for (int i = 0; i < ENGINES * SLOTS; i++) {
        slot *s = &g.slots[i / SLOTS][i % SLOTS];
        if (!s->sequence || s->sequence > g.progress.released)
            continue;
        EXPECT(!s->is_late);
        fill_slot(s, false);
        s->sequence = 0;
    }
}

static void take_message(wire *message) {
    uint32_t kind = 0;
    uint64_t number = 0;
    gstage_error cause = {0};
    wire_u32(message, &kind, UINT32_MAX);
    if (kind == CONTROL_WELCOME) {
        wire_control_welcome(message, &(control_welcome){0});
        g.flags = map_next_fd(CONTROL_FLAG_BYTES);
    } else if (kind == CONTROL_GRANT) {
        take_grant(message);
    } else if (kind == CONTROL_PROGRESS) {
        take_progress(message);
    } else if (kind == CONTROL_BLOCKED) {
        wire_error(message, &cause);
        g.is_blocked = cause.status;
    } else {
        EXPECT(kind == CONTROL_STEP_REFUSED);
        wire_u64(message, &number);
        wire_error(message, &cause);
        EXPECT(!g.steps[number].refused);
        g.steps[number].refused = true;
    }
    EXPECT(!message->failed);
}

/* One turn of the daemon's loop, after which the writer reads its socket. */
static void turn(void) {
    g.activity = ingest_advance(g.ingest);
    channel_flush(&g.daemon_end);
    for (span frame; channel_receive(&g.writer_end, &frame);)
        for (wire message = wire_reader(frame); wire_has_more(&message);)
            take_message(&message);
}

/* Hands the daemon a message, and frees it. */
static gstage_status deliver(uint32_t kind, buffer *bytes) {
    wire message = wire_reader((span){bytes->items, bytes->count});
    gstage_status status = writer_receive(g.writer, kind, &message, &(gstage_error){0});
    free(bytes->items);
    return status;
}

static gstage_status announce(int on, uint64_t offset, bool flagged, uint64_t block_id) {
    const block *b = &g.blocks[block_id];
    box whole = {.count = {b->count}};
    control_slab announced = {.info = {.name = {b->is_bounded ? 'r' : 'u'},
                                       .type = GSTAGE_FLOAT32,
                                       .ndim = 1,
                                       .block_id = block_id,
                                       .shape = {b->count},
                                       .block = whole,
                                       .slab = whole},
                              .segment = g.segments[on],
                              .offset = offset,
                              .flagged = flagged};
    buffer bytes = {0};
    wire out = wire_writer(&bytes);
    wire_control_slab(&out, &announced);
    return deliver(CONTROL_SLAB, &bytes);
}

/* Does nothing if the arena is full. */
static void put(int on, uint64_t count, bool is_bounded, bool is_late) {
    for (size_t i = 0; i < SLOTS; i++) {
        slot *s = &g.slots[on][i];
        if (s->sequence)
            continue;
        g.blocks[g.block_count] = (block){g.ended, count, is_bounded, false};
        g.steps[g.ended].blocks++;
        *s = (slot){s->data, ++g.last_sequence, g.block_count++, is_late && count};
        fill_slot(s, !is_late);
        EXPECT(!announce(on, i * SLOT_BYTES, is_late, s->block));
        return;
    }
}

static void raise_flags(bool all) {
    for (int i = 0; i < ENGINES * SLOTS; i++) {
        slot *s = &g.slots[i / SLOTS][i % SLOTS];
        if (!s->is_late || (!all && pick(2)))
            continue;
        fill_slot(s, true);
        s->is_late = false;
        g.flags[s->sequence % CONTROL_FLAGS] = (uint32_t)s->sequence;
    }
}

static void end_step(bool cancels) {
    g.steps[g.ended++].cancelled = cancels;
    EXPECT(!deliver(cancels ? CONTROL_CANCEL_STEP : CONTROL_END_STEP, &(buffer){0}));
}

static void disconnect(void) {
    writer_disconnect(g.writer);
    g.writer = NULL;
}

/* The reader */

static void check_moments(wire *records, const slab_record *record) {
    size_t count = record->rows.size / sizeof(tile_row);
    if (box_volume(1, record->info.slab.count) < 2)
        return;
    span table = {0};
    EXPECT(wire_next_record(records) == RECORD_MOMENTS);
    wire_moments(records, count, &table);
    EXPECT(!records->failed);
    for (size_t i = 0; i < count; i++) {
        tile_row row;
        memcpy(&row, record->rows.data + i * sizeof row, sizeof row);
        EXPECT(((const moment_row *)table.data)[i].count == row.chunk_size / sizeof(float));
    }
}

static void check_bound(wire *records, const block *b) {
    double bound = 0;
    double most = RELATIVE_BOUND * (double)(min_u64(b->count, PERIOD) - 1);
    uint32_t codec = 0;
    EXPECT(wire_next_record(records) == RECORD_CODEC);
    wire_codec(records, &codec);
    EXPECT(codec == CODEC_ID_BOUNDED && wire_next_record(records) == RECORD_BOUND);
    wire_bound(records, &bound);
    EXPECT(bound <= most && bound > 0.999 * most);
}

static void check_slab(wire *records, const part_facts *p, uint64_t number) {
    uint32_t kind = 0;
    slab_record record = {0};
    wire_u32(records, &kind, UINT32_MAX);
    wire_slab_record(records, &record);
    EXPECT(kind == RECORD_SLAB && !records->failed);
    const block *b = &g.blocks[record.info.block_id];
    EXPECT(b->step == number);
    uint64_t index = 0;
    for (size_t i = 0; i < record.rows.size / sizeof(tile_row); i++) {
        const stored_tile *tile = &p->tiles[record.first_tile + i];
        if (piece_describe(tile->home) == PIECE_DAMAGED) {
            EXPECT(g.steps[number].landing_failed);
            index += tile->row.chunk_size / sizeof(float);
            continue;
        }
        bool is_in_arena = piece_describe(tile->home) == PIECE_LANDING && tile->in_arena;
        const float *values = is_in_arena ? tile->in_arena : (const void *)tile->chunk;
        g.arena_reads += is_in_arena;
        for (size_t at = 0; at < tile->row.chunk_size / sizeof(float); at++)
            EXPECT(values[at] == value_at(record.info.block_id, index++));
    }
    EXPECT(index == b->count);
    if (b->is_bounded && !b->scan_failed && b->count > 1)
        check_bound(records, b);
    check_moments(records, &record);
}

/* Checks and finishes the next step. False if there is none. */
static bool read_step(void) {
    seek_result found = ledger_seek(g.reader, &g.question);
    if (!found.step)
        return false;
    uint64_t number = found.step->number;
    uint64_t blocks = 0;
    VECTOR_EACH (each, &found.step->parts) {
        const part_facts *p = part_describe(*each);
        for (wire records = wire_reader(p->records); wire_has_more(&records); blocks++)
            check_slab(&records, p, number);
    }
    EXPECT(blocks == g.steps[number].blocks);
    g.steps[number].read = true;
    ledger_give(g.reader, number);
    g.question.target = found.answer.at;
    g.question.target.step++;
    ledger_finish(g.reader, g.question.target, g.question.target);
    return true;
}

/* The rig */

static double tell_time(void *unused) {
    (void)unused;
    return 1;
}

static void ignore_notice(void *unused, const ledger_notice *notice) {
    (void)unused, (void)notice;
}

static void rig_open(uint64_t trial, size_t store_bytes) {
    static const char yaml[] =
        "streams: {flow: {variables: {r: {compression: {relative_bound: 0.01}}}}}";
    g = (struct rig){.trial = trial, .seed = trial, .question.stream = "flow"};
    assert_ok(config_parse("test", yaml, strlen(yaml), &g.settings, &error));
    assert_ok(store_open(store_bytes, 4 * MIB, &g.store, &error));
    g.ledger = ledger_create(&(ledger_setup){g.store, &g.settings, tell_time, ignore_notice, NULL});
    g.encoder = (encoder_facts){.worker_count = 2, .host = &g.engines[HOST], .gpu_count = 1};
    arena_budget budget = {.total = 64 * MIB, .most = 64 * MIB, .limit = 64 * MIB};
    g.engines[HOST] = (engine){.facts.device = -1, .budget = budget};
    g.engines[GPU] = (engine){.facts.job_size = 2 * SLOT_BYTES, .budget = budget};
    g.ingest = ingest_create(&g.settings, g.store, g.ledger, NULL, "");
    g.question.every = 1;
    g.question.aim = SEEK_FIRST;
    assert_ok(ledger_attach(g.ledger, &g.question, &g.reader, &error));
    int ends[2];
    EXPECT(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    g.daemon_end = channel_open(ends[0], false);
    g.writer_end = channel_open(ends[1], true);
    control_open request = {.stream = "flow", .size = 1, .nonce = 1, .label = 1};
    assert_ok(ingest_open_writer(g.ingest, &g.daemon_end, &request, 0, false, &g.writer, &error));
    g.question.target = ledger_seek(g.reader, &g.question).answer.from;
    for (int on = HOST; on < ENGINES; on++) {
        buffer bytes = {0};
        wire out = wire_writer(&bytes);
        wire_control_ask(&out, &(control_ask){.on_gpu = on,
                                              .can_map = true,
                                              .least = SLOT_BYTES,
                                              .wish = SLOTS * SLOT_BYTES});
        EXPECT(!deliver(CONTROL_ASK, &bytes));
        turn();
    }
}

/* From now on steps stay uncompressed, and are published while they are in the arena. */
static void read_on_the_gpu(void) {
    g.reads_on_gpu = true;
    ledger_place_reader(g.reader, true);
    shares_count_reader(store_shares(g.store), g.engines[GPU].facts.about.uuid, 1);
}

static void finish_jobs(void) {
    for (turn(); g.jobs.count; turn())
        advance_job(0);
}

/* Lets all that is under way come to its end. */
static void drain_and_read(void) {
    raise_flags(true);
    do
        finish_jobs();
    while (read_step());
}

static void rig_close(void) {
    while (g.jobs.count)
        advance_job(0);
    if (g.writer)
        disconnect();
    ingest_destroy(g.ingest);
    for (int on = HOST; on < ENGINES; on++) {
        EXPECT(!g.engines[on].budget.used && !g.engines[on].budget.writers);
        munmap(g.slots[on][0].data, SLOTS * SLOT_BYTES);
    }
    if (g.reads_on_gpu)
        shares_count_reader(store_shares(g.store), g.engines[GPU].facts.about.uuid, -1);
    ledger_detach(g.reader, false);
    ledger_destroy(g.ledger);
    EXPECT(!store_measure(g.store).data);
    store_close(g.store);
    config_free(&g.settings);
    munmap((void *)g.flags, CONTROL_FLAG_BYTES);
    channel_close(&g.daemon_end);
    channel_close(&g.writer_end);
    free(g.jobs.items);
}

/* The tests */

TEST(every_state_leads_to_done_and_none_leads_back_from_it) {
    for (slab_state from = SLAB_NEW; from < SLAB_STATES; from++) {
        bool goes_on = false;
        for (slab_state to = SLAB_NEW; to < SLAB_STATES; to++) {
            bool is_legal = slab_transition_is_legal(from, to);
            goes_on |= is_legal && to > from;
            /* The queue compares states, which relies on this. */
            assert_false(is_legal && from >= SLAB_PARTLY_SUBMITTED && to < from);
        }
        assert_int_equal(goes_on, from != SLAB_DONE);
    }
}

TEST(the_arena_is_released_before_the_step_is_stored) {
    rig_open(0, 64 * MIB);
    put(HOST, 100, false, true);
    end_step(false);
    turn();
    EXPECT(g.activity.awaits_flags && !g.jobs.count);
    raise_flags(true);
    turn();
    EXPECT(!g.activity.awaits_flags && g.jobs.count == 1 && !g.progress.released);
    advance_job(0);
    turn();
    EXPECT(g.progress.released == 1 && !g.progress.stored && g.activity.steps_are_coming);
    advance_job(0);
    turn();
    EXPECT(g.progress.stored == 1 && !g.activity.steps_are_coming && read_step());
    rig_close();
}

TEST(a_small_gpu_step_is_encoded_on_the_host_unless_another_is_waiting) {
    rig_open(0, 64 * MIB);
    put(GPU, SLOT_VALUES, false, false);
    put(GPU, 100, true, false);
    end_step(false);
    put(GPU, 100, false, false);
    put(GPU, 100, false, false);
    end_step(false);
    drain_and_read();
    /* The first step's slabs are neighbours, and the second's share a burst. */
    EXPECT(g.downloads == 1 && g.tile_jobs[HOST] && g.tile_jobs[GPU] == 1);
    EXPECT(g.steps[0].read && g.steps[1].read);
    rig_close();
}

TEST(a_step_for_the_gpu_is_read_in_the_arena_until_all_of_it_has_landed) {
    rig_open(0, 64 * MIB);
    read_on_the_gpu();
    for (int i = 0; i < 6; i++)
        put(GPU, SLOT_VALUES, false, false);
    end_step(false);
    turn();
    for (size_t i = 0; i < g.jobs.count; i++)
        advance_job(i);
    for (turn(); g.jobs.count > 1; turn())
        advance_job(0);
    EXPECT(!g.progress.released && !g.progress.stored && read_step());
    EXPECT(g.arena_reads >= 6);
    finish_jobs();
    EXPECT(g.progress.released == 6 && g.progress.stored == 1);
    rig_close();
}

TEST(a_full_store_blocks_the_writer_until_steps_are_read) {
    rig_open(0, 4 * MIB);
    while (!g.is_blocked) {
        EXPECT(g.ended < 10);
        put(HOST, SLOT_VALUES, false, false);
        end_step(false);
        finish_jobs();
    }
    EXPECT(g.activity.has_blocked && g.progress.stored == g.ended - 1);
    drain_and_read();
    EXPECT(!g.is_blocked && !g.activity.has_blocked && g.progress.stored == g.ended);
    rig_close();
}

TEST(a_step_larger_than_the_store_is_refused_and_the_next_is_kept) {
    rig_open(0, 2 * MIB);
    for (int i = 0; i < SLOTS - 1; i++)
        put(HOST, SLOT_VALUES, false, false);
    end_step(false);
    put(HOST, 100, false, false);
    end_step(false);
    drain_and_read();
    EXPECT(g.steps[0].refused && !g.steps[0].read && g.steps[1].read);
    rig_close();
}

TEST(the_writer_hears_of_each_refused_step_when_a_later_one_fails_first) {
    rig_open(0, 64 * MIB);
    for (int i = 0; i < 2; i++) {
        put(HOST, 100, false, false);
        end_step(false);
    }
    turn();
    g.fails_jobs = true;
    advance_job(1);
    advance_job(1);
    drain_and_read();
    EXPECT(g.steps[0].refused && g.steps[1].refused);
    rig_close();
}

TEST(a_slab_outside_its_segment_is_rejected) {
    static const uint64_t offsets[] = {2, SLOTS * SLOT_BYTES - 4, UINT64_MAX - 3};
    for (size_t i = 0; i < LENGTH(offsets); i++) {
        rig_open(i, 4 * MIB);
        g.blocks[0].count = 2;
        EXPECT(announce(HOST, offsets[i], false, 0) == GSTAGE_CORRUPT);
        disconnect();
        turn();
        EXPECT(!g.jobs.count && !ingest_writer_at(g.ingest, 0));
        rig_close();
    }
}

static void random_event(void) {
    static const uint64_t counts[] = {0, 1, 100, 5000, 5000, SLOT_VALUES};
    uint64_t choice = pick(16);
    if (choice < 4 && g.writer)
        put((int)pick(ENGINES), counts[pick(LENGTH(counts))], !pick(3), !pick(3));
    else if (choice < 6 && g.writer)
        end_step(!pick(8));
    else if (choice < 7)
        raise_flags(false);
    else if (choice < 8)
        read_step();
    else if (g.jobs.count)
        advance_job(pick(g.jobs.count));
    if (pick(2))
        turn();
}

/* The writer may go away, and the daemon may stop, at any point. */
TEST(each_step_is_stored_intact_unless_it_is_cancelled_or_a_job_fails) {
    for (uint64_t trial = 0; trial < TRIALS; trial++) {
        rig_open(trial, trial % 2 ? 32 * MIB : 12 * MIB);
        g.is_random = true;
        if (trial % 4 >= 2) {
            g.settings.small_steps = SMALL_STEPS_GPU;
            read_on_the_gpu();
        }
        uint64_t leaves_at = pick(2 * EVENTS);
        for (uint64_t event = 0; event < EVENTS; event++) {
            if (event == leaves_at) {
                raise_flags(true);
                disconnect();
            }
            random_event();
        }
        if (pick(4)) {
            drain_and_read();
            for (const step *s = g.steps; s < g.steps + g.ended; s++) {
                bool is_whole = !s->cancelled && !s->job_failed;
                EXPECT(s->read == is_whole || (is_whole && s->landing_failed));
                EXPECT(!g.writer || s->cancelled ||
                       s->refused == (s->job_failed || s->landing_failed));
            }
            EXPECT(!g.steps[g.ended].read);
            EXPECT(g.writer ? g.progress.released == g.last_sequence && g.progress.stored == g.ended
                            : !ingest_writer_at(g.ingest, 0));
        }
        rig_close();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_state_leads_to_done_and_none_leads_back_from_it),
        cmocka_unit_test(the_arena_is_released_before_the_step_is_stored),
        cmocka_unit_test(a_small_gpu_step_is_encoded_on_the_host_unless_another_is_waiting),
        cmocka_unit_test(a_step_for_the_gpu_is_read_in_the_arena_until_all_of_it_has_landed),
        cmocka_unit_test(a_full_store_blocks_the_writer_until_steps_are_read),
        cmocka_unit_test(a_step_larger_than_the_store_is_refused_and_the_next_is_kept),
        cmocka_unit_test(the_writer_hears_of_each_refused_step_when_a_later_one_fails_first),
        cmocka_unit_test(a_slab_outside_its_segment_is_rejected),
        cmocka_unit_test(each_step_is_stored_intact_unless_it_is_cancelled_or_a_job_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
