/* Drives a ledger and its disk, in a real directory, with random events: writing, reading, stops,
 * kills, writes that fail, damage, and a directory that vanishes. Every byte that a reader gets is
 * checked, and every step that it misses must have an excuse. The arguments are the number of
 * sequences, and the first seed. */
#include "common/codec/chunk.h"
#include "common/os/beacon.h"
#include "common/recording/journal.h"
#include "daemon/disk/loader.h"
#include "daemon/disk/reading.h"
#include "tests/support/samples.h"
#include "tests/support/unit.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { EVENTS = 1500, RANKS = 2, STEPS = 200, MOST_TILE = 200 << 10, STORE = 2 << 20 };
enum { PLAIN, DROPPING, RECORDED, STREAMS };
enum { ATTRIBUTE, STATIC, VERSIONS };

static uint64_t sequences = 20, first_seed;
static const char *const stream_names[] = {"plain", "dropping", "recorded"};
static const persistent_name version_names[] = {{"", "time"}, {"mesh", ""}};
static uint8_t noise[2 * MOST_TILE];

/* The records of a part say what it is, and that decides its tiles. */
typedef struct label {
    uint32_t stream, rank, step, version; /* the last is VERSIONS for a step's own part */
} label;

typedef struct rank_model {
    ledger_writer *handle; /* or NULL */
    bool has_closed, lacks_versions;
    uint64_t nonce;
    int beacon; /* or -1 */
    uint32_t ended;
    part *open;                      /* or NULL */
    uint32_t since[VERSIONS][STEPS]; /* the step in which the version of each step was put */
} rank_model;

typedef struct reader_model {
    ledger_reader *handle; /* or NULL */
    loader *loader;
    seek_request question;
    uint64_t open[RANKS], statics[RANKS]; /* the ids of parts; the first are 0 between steps */
    label open_label, versions[RANKS][VERSIONS];
    bool is_done;
} reader_model;

typedef struct stream_model {
    uint32_t size, steps;
    bool is_large;
    uint64_t key, earlier_key; /* the second is as of the last restart */
    rank_model ranks[RANKS];
    reader_model analysis, viewer;
    uint64_t reported; /* as on the disk, by every rank */
    bool cancelled[STEPS], may_miss[STEPS], seen[STEPS], recorded[RANKS][STEPS];
} stream_model;

typedef struct world {
    uint64_t sequence, seed;
    int event;
    double now;
    char directory[64];
    config settings;
    bool has_faults, is_damaged;
    uv_loop_t loop;
    mailbox *mail;
    store *store;
    ledger *ledger;
    disk *disk;
    stream_model streams[STREAMS];
} world;

#define EXPECT(w, condition)                                                                       \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_msg("seed %" PRIu64 ", event %d: %s", (w)->sequence, (w)->event, #condition);     \
    } while (0)

static uint32_t pick(world *w, uint64_t count) {
    return (uint32_t)random_below(&w->seed, count);
}

static double tell_time(void *context) {
    return ((world *)context)->now;
}

static void ignore_notice(void *context, const ledger_notice *notice) {
    (void)context, (void)notice;
}

/* Contents */

static size_t count_tiles(const world *w, label of) {
    if (of.version != VERSIONS)
        return of.version == STATIC;
    uint64_t chance = chunk_checksum(&of, sizeof of) + w->sequence;
    return w->streams[of.stream].is_large && chance % 16 == 0 ? 24 : chance % 3;
}

static span tile_of(const world *w, label of, size_t number) {
    uint64_t chance = chunk_checksum(&of, sizeof of) + number * 7919;
    size_t most = w->streams[of.stream].is_large && of.version == VERSIONS ? MOST_TILE : 3000;
    return (span){(const char *)noise + chance % MOST_TILE, 1 + (chance >> 20) % most};
}

static part *begin_part(world *w, label of) {
    part *p =
        part_create(w->store, of.rank, of.version == VERSIONS ? NULL : &version_names[of.version]);
    part_add_records(p, (span){(const char *)&of, sizeof of});
    return p;
}

static label label_of(const part *p) {
    label of;
    memcpy(&of, part_describe(p)->records.data, sizeof of);
    return of;
}

/* The daemon */

static void finish_batch(world *w) {
    while (disk_measure(w->disk).is_busy)
        uv_run(&w->loop, UV_RUN_ONCE);
}

static void settle(world *w) {
    do
        finish_batch(w);
    while (disk_advance(w->disk) || disk_measure(w->disk).is_busy);
}

/* Writes past this size fail as they do on a file system that is full. */
static void limit_files(rlim_t bytes) {
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = min_u64(bytes, limit.rlim_max);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

static void start_daemon(world *w) {
    limit_files(RLIM_INFINITY);
    assert_int_equal(uv_loop_init(&w->loop), 0);
    w->mail = mailbox_create(&w->loop);
    assert_ok(store_open(STORE, 128 << 10, &w->store, &error));
    w->ledger = ledger_create(&(ledger_setup){w->store, &w->settings, tell_time, ignore_notice, w});
    disk_setup setup = {&w->settings, "node", w->store, w->ledger, w->mail, &w->loop};
    assert_ok(disk_open(&setup, &w->disk, &error));
}

static void detach(reader_model *r, bool failed) {
    if (r->handle)
        ledger_detach(r->handle, failed);
    loader_destroy(r->loader);
    *r = (reader_model){.is_done = r->is_done};
}

static void leave(rank_model *rank, bool lost) {
    if (rank->open)
        part_destroy(rank->open);
    rank->open = NULL;
    if (!rank->handle)
        return;
    ledger_disconnect_writer(rank->handle, lost ? WRITER_LOST : WRITER_CLOSED);
    ledger_leave(rank->handle, lost);
    rank->handle = NULL;
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

/* Nothing more is saved, as if the daemon were killed. Closing the store checks its accounts. */
static void end_daemon(world *w) {
    disk_stop(w->disk);
    mailbox_drain(w->mail);
    for (stream_model *s = w->streams; s < w->streams + STREAMS; s++) {
        detach(&s->analysis, true);
        detach(&s->viewer, false);
        s->earlier_key = s->key;
        for (rank_model *rank = s->ranks; rank < s->ranks + RANKS; rank++)
            leave(rank, true);
    }
    disk_close(w->disk);
    ledger_destroy(w->ledger);
    store_close(w->store);
    uv_walk(&w->loop, close_handle, NULL);
    uv_run(&w->loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&w->loop), 0);
    mailbox_destroy(w->mail);
}

static uint32_t count_ended(const stream_model *s, bool by_all) {
    uint32_t first = s->ranks[0].ended;
    uint32_t last = s->ranks[s->size - 1].ended;
    return (uint32_t)(by_all ? min_u64(first, last) : max_u64(first, last));
}

static void excuse(stream_model *s, uint64_t first) {
    for (uint64_t step = first; step < count_ended(s, false); step++)
        s->may_miss[step] = true;
}

static void note_reports(stream_model *s) {
    uint64_t reported = STEPS;
    for (uint32_t rank = 0; rank < s->size; rank++) {
        const ledger_writer *handle = s->ranks[rank].handle;
        reported = min_u64(reported, handle ? ledger_writer_standing(handle).on_disk : 0);
    }
    s->reported = max_u64(s->reported, reported);
}

/* A stop loses a whole step only if it says so. */
static void restart(world *w, bool is_killed) {
    uint64_t lost = 0;
    if (!is_killed) {
        disk_finish(w->disk, false);
        lost = ledger_lost_steps(w->ledger);
        ledger_give_up(w->ledger, NULL);
        lost = ledger_lost_steps(w->ledger) - lost;
        EXPECT(w, !lost || w->is_damaged || disk_measure(w->disk).trouble[0]);
        disk_finish(w->disk, true);
    }
    for (stream_model *s = w->streams; s < w->streams + STREAMS; s++)
        excuse(s, is_killed || lost ? s->reported : count_ended(s, true));
    end_daemon(w);
    start_daemon(w);
}

/* Damage */

static world *damaged_world;

static int damage_file(const char *path, const struct stat *facts, int kind, struct FTW *where) {
    (void)where;
    world *w = damaged_world;
    if (kind != FTW_F || !facts->st_size || pick(w, 4))
        return 0;
    int fd = open(path, O_RDWR);
    off_t place = pick(w, (uint64_t)facts->st_size);
    uint8_t byte = 0;
    if (pick(w, 3) && pread(fd, &byte, 1, place) == 1)
        assert_int_equal(pwrite(fd, &(uint8_t){byte ^ (uint8_t)(1 << pick(w, 8))}, 1, place), 1);
    else
        assert_int_equal(ftruncate(fd, place), 0);
    return close(fd);
}

static int remove_file(const char *path, const struct stat *facts, int kind, struct FTW *where) {
    (void)facts, (void)kind, (void)where;
    return remove(path);
}

static void damage(world *w) {
    finish_batch(w);
    limit_files(RLIM_INFINITY);
    damaged_world = w;
    w->is_damaged = true;
    if (pick(w, 4))
        nftw(w->directory, damage_file, 8, FTW_PHYS);
    else
        nftw(w->directory, remove_file, 8, FTW_DEPTH | FTW_PHYS);
}

/* Writers */

static void open_writer(world *w, uint32_t stream, uint32_t number) {
    stream_model *s = &w->streams[stream];
    rank_model *rank = &s->ranks[number];
    control_open request = {.rank = number,
                            .size = s->size,
                            .nonce = rank->nonce,
                            .label = 7,
                            .key = s->earlier_key,
                            .first_step = rank->ended};
    snprintf(request.stream, sizeof request.stream, "%s", stream_names[stream]);
    assert_ok(ledger_open_writer(w->ledger, &request, &rank->handle, &error));
    s->key = ledger_writer_standing(rank->handle).key;
    rank->lacks_versions = true;
}

/* As admission does. The writer waits for the disk, and gives up only if that can take nothing. */
static bool find_room(world *w, const rank_model *rank, size_t bytes, gstage_extent *found) {
    for (;;) {
        store_usage usage = store_measure(w->store);
        if (usage.index <= usage.index_limit &&
            (!bytes || (*found = store_take(w->store, bytes, bytes)).size))
            return true;
        if (ledger_make_room(rank->handle, &(room_request){rank->ended, bytes, true, 0}))
            continue;
        if (!ledger_awaits_disk(rank->handle))
            break;
        finish_batch(w);
        disk_advance(w->disk);
    }
    store_usage usage = store_measure(w->store);
    bool is_excused = disk_measure(w->disk).trouble[0] || usage.index > usage.index_limit;
    for (const stream_model *s = w->streams; s < w->streams + STREAMS; s++)
        for (const rank_model *each = s->ranks; each < s->ranks + RANKS; each++)
            is_excused |= each->open && part_describe(each->open)->missed_because;
    EXPECT(w, is_excused);
    return false;
}

static bool add_tile(world *w, const rank_model *rank, part *p) {
    span chunk = tile_of(w, label_of(p), part_describe(p)->tile_count);
    gstage_extent extent;
    if (!find_room(w, rank, chunk.size, &extent))
        return false;
    memcpy(extent.data, chunk.data, extent.used = chunk.size);
    stored_tile tile = {.chunk = extent.data, .row.chunk_size = (uint32_t)chunk.size};
    tile.home = part_adopt(p, &extent);
    tile.lacks_checksum = pick(w, 2);
    tile.checksum = tile.lacks_checksum ? 0 : chunk_checksum(chunk.data, chunk.size);
    part_set_tile(p, part_add_tiles(p, 1), tile);
    return true;
}

static void end_step(world *w, stream_model *s, rank_model *rank, label of) {
    part_list parts = {0};
    for (of.version = VERSIONS; of.version-- > 0;) {
        bool is_put = rank->lacks_versions || !pick(w, of.version == STATIC ? 20 : 2);
        rank->since[of.version][of.step] = is_put ? of.step : rank->since[of.version][of.step - 1];
        if (!is_put)
            continue;
        part *version = begin_part(w, of);
        assert_true(VECTOR_PUSH(&parts, version));
        if (of.version == STATIC && !add_tile(w, rank, version)) {
            parts_destroy(&parts);
            return;
        }
    }
    if (!pick(w, 30))
        part_fail(rank->open, GSTAGE_MISSED_CANCELLED);
    s->cancelled[of.step] |= part_describe(rank->open)->missed_because != 0;
    assert_true(VECTOR_PUSH(&parts, rank->open));
    rank->open = NULL;
    rank->lacks_versions = false;
    rank->ended++;
    EXPECT(w, ledger_end_step(rank->handle, &parts));
}

static void end_writer(rank_model *rank, bool lost) {
    leave(rank, lost);
    beacon_close(rank->beacon);
    rank->beacon = -1;
    rank->has_closed = true;
}

static void write_some(world *w, uint32_t stream, uint32_t number) {
    stream_model *s = &w->streams[stream];
    rank_model *rank = &s->ranks[number];
    label of = {stream, number, rank->ended, VERSIONS};
    if (rank->has_closed)
        return;
    if (!rank->handle)
        open_writer(w, stream, number);
    if (rank->ended == s->steps) {
        end_writer(rank, false);
        return;
    }
    if (!rank->open && !find_room(w, rank, 0, NULL))
        return;
    rank->open = rank->open ? rank->open : begin_part(w, of);
    ledger_note_open_part(rank->handle, of.step, rank->open);
    const part_facts *facts = part_describe(rank->open);
    while (facts->tile_count < count_tiles(w, of) && !facts->missed_because) {
        if (!pick(w, 10))
            return;
        if (add_tile(w, rank, rank->open))
            continue;
        /* Of a step that fits nowhere, the writer is told. */
        if (!pick(w, 4))
            part_fail(rank->open, GSTAGE_MISSED_REFUSED);
        return;
    }
    end_step(w, s, rank, of);
}

static void flush(world *w, stream_model *s) {
    bool are_all_here = true;
    for (rank_model *rank = s->ranks; rank < s->ranks + s->size; rank++) {
        are_all_here &= rank->handle != NULL;
        if (rank->handle)
            ledger_save_steps(rank->handle, rank->ended);
    }
    settle(w);
    note_reports(s);
    EXPECT(w, !are_all_here || s->reported >= count_ended(s, true) ||
                  disk_measure(w->disk).trouble[0]);
}

/* Readers */

/* Damage may show, but never as other values. */
static void check_part(world *w, uint64_t id, label of, bool may_be_gone) {
    const part *p = store_find_part(w->store, id);
    if (!p && (may_be_gone || w->is_damaged))
        return;
    EXPECT(w, p && part_describe(p)->tile_count == count_tiles(w, of));
    label own = label_of(p);
    EXPECT(w, !memcmp(&own, &of, sizeof of));
    for (size_t i = 0; i < count_tiles(w, of); i++) {
        stored_tile tile = store_find_tile(w->store, id, i);
        span expected = tile_of(w, of, i);
        if (!tile.chunk && !tile.address && w->is_damaged) /* Its file has been removed. */
            continue;
        EXPECT(w, tile.row.chunk_size == expected.size);
        blob_ref blob = {tile.address, expected.size, tile.checksum};
        void *memory = NULL;
        const void *chunk = tile.chunk;
        bool is_read = chunk
                           ? chunk_checksum(chunk, expected.size) == stored_tile_checksum(&tile)
                           : !disk_files_read_chunk(disk_get_files(w->disk), part_describe(p)->log,
                                                    blob, &memory, &chunk, NULL);
        EXPECT(w, is_read ? !memcmp(chunk, expected.data, expected.size)
                          : may_be_gone || w->is_damaged);
        free(memory);
    }
}

static void check_open_step(world *w, uint32_t stream, const reader_model *r) {
    const stream_model *s = &w->streams[stream];
    bool may_be_gone = stream == DROPPING || r == &s->viewer;
    for (uint32_t rank = 0; rank < s->size && r->open[0]; rank++) {
        label of = {stream, rank, r->open_label.step, VERSIONS};
        check_part(w, r->open[rank], of, may_be_gone);
        check_part(w, r->statics[rank], r->versions[rank][STATIC], may_be_gone);
        for (uint32_t version = 0; version < VERSIONS; version++)
            EXPECT(w, r->versions[rank][version].step == s->ranks[rank].since[version][of.step]);
    }
}

static void take_part(void *context, part *p) {
    reader_model *r = context;
    label of = label_of(p);
    if (of.version == VERSIONS) {
        r->open[of.rank] = part_describe(p)->id;
        r->open_label = of;
        return;
    }
    r->versions[of.rank][of.version] = of;
    r->statics[of.rank] = of.version == STATIC ? part_describe(p)->id : r->statics[of.rank];
}

/* As a session does. */
static seek_result seek(world *w, reader_model *r) {
    for (;;) {
        seek_result found = ledger_seek(r->handle, &r->question);
        if (!found.needs_disk)
            return found;
        gstage_error cause;
        load_outcome outcome = loader_prepare(r->loader, r->handle, &r->question, &found, &cause);
        if (outcome == LOAD_READY)
            return found;
        EXPECT(w, outcome == LOAD_PENDING || (outcome == LOAD_LOST && w->is_damaged));
        while (loader_is_busy(r->loader))
            uv_run(&w->loop, UV_RUN_ONCE);
    }
}

static void take_step(world *w, uint32_t stream, reader_model *r, seek_result *found) {
    part_list parts = {0};
    found->answer.base = loader_check_base(r->loader, found);
    if (!found->answer.base)
        memset(r->versions, 0xff, sizeof r->versions);
    if (found->needs_disk)
        loader_give(r->loader, &r->question, found, &parts, &parts);
    VECTOR_EACH (each, &parts)
        take_part(r, *each);
    free((void *)parts.items);
    for (size_t i = 0; found->step && i < found->step->parts.count; i++)
        take_part(r, found->step->parts.items[i]);
    if (found->step)
        run_visit_versions(found->run, found->answer.at.step, found->answer.base, take_part, r);
    ledger_give(r->handle, found->answer.at.step);
    EXPECT(w, r->open_label.step == found->answer.at.step);
    r->question.base = found->answer.at.step + 1;
    check_open_step(w, stream, r);
}

/* False if there is no run for it. */
static bool enter_run(world *w, uint32_t stream, reader_model *r) {
    bool is_viewer = r == &w->streams[stream].viewer;
    if (!r->handle) {
        r->question = (seek_request){.every = 1, .viewer = is_viewer, .name = "analysis"};
        snprintf(r->question.stream, sizeof r->question.stream, "%s", stream_names[stream]);
        assert_ok(ledger_attach(w->ledger, &r->question, &r->handle, &error));
        r->loader = loader_create(w->disk, w->store, w->mail);
    }
    if (!r->question.target.run)
        r->question.target = ledger_seek(r->handle, &r->question).answer.from;
    return r->question.target.run;
}

static void expect_missed(world *w, uint32_t stream, uint64_t end) {
    stream_model *s = &w->streams[stream];
    for (uint64_t step = 0; step < end; step++)
        EXPECT(w, s->seen[step] || s->cancelled[step] || s->may_miss[step] || stream == DROPPING ||
                      w->is_damaged);
}

/* Returns false if it has to wait. */
static bool read_next(world *w, uint32_t stream) {
    stream_model *s = &w->streams[stream];
    reader_model *r = &s->analysis;
    if (r->is_done || !enter_run(w, stream, r))
        return false;
    check_open_step(w, stream, r);
    if (r->open[0])
        s->seen[r->open_label.step] = true;
    r->open[0] = 0;
    position *target = &r->question.target;
    ledger_finish(r->handle, *target, *target);
    seek_result found = seek(w, r);
    const seek_answer *answer = &found.answer;
    if (answer->ranks < s->size || answer->kind <= ANSWER_WAIT)
        return false;
    expect_missed(w, stream, answer->at.step);
    EXPECT(w, answer->at.step <= target->step || answer->missed_because || w->is_damaged);
    if (found.run) {
        EXPECT(w, !s->cancelled[answer->at.step]);
        take_step(w, stream, r, &found);
        target->step = answer->at.step + 1;
    } else if (answer->kind == ANSWER_CLOSED) {
        EXPECT(w, answer->at.step == s->steps);
        ledger_finish(r->handle, (position){target->run, RUN_END}, *target);
        detach(r, false);
        r->is_done = true;
    }
    return found.run;
}

static void view(world *w, uint32_t stream) {
    stream_model *s = &w->streams[stream];
    reader_model *r = &s->viewer;
    if (!enter_run(w, stream, r))
        return;
    check_open_step(w, stream, r);
    r->open[0] = 0;
    r->question.aim = SEEK_NUMBER;
    r->question.target.step = pick(w, count_ended(s, false) + 1);
    seek_result found = seek(w, r);
    if (found.run && found.answer.ranks == s->size)
        take_step(w, stream, r, &found);
    if (!pick(w, 3))
        detach(r, false);
}

/* Sequences */

static void run_event(world *w) {
    uint32_t choice = pick(w, 1000);
    uint32_t stream = pick(w, STREAMS);
    stream_model *s = &w->streams[stream];
    bool is_reading_time = (w->event / 250 + stream + w->sequence) % 3 == 0;
    if (choice < 450) {
        write_some(w, stream, w->event < 200 && w->sequence % 2 ? 0 : pick(w, s->size));
    } else if (choice < 750) {
        for (int steps = is_reading_time ? 3 : 0; steps && read_next(w, stream); steps--)
            continue;
    } else if (choice < 800) {
        view(w, stream);
    } else if (choice < 880) {
        disk_advance(w->disk);
    } else if (choice < 940) {
        finish_batch(w);
    } else if (choice < 970) {
        w->now += 40;
        ledger_tick(w->ledger);
    } else if (choice < 985) {
        flush(w, s);
    } else if (choice < 988) {
        limit_files(w->sequence % 3 || pick(w, 2) ? RLIM_INFINITY : pick(w, 2 * MIB));
    } else if (choice < 994) {
        detach(&s->analysis, pick(w, 2));
    } else if (choice < 998) {
        restart(w, pick(w, 2));
    } else if (w->has_faults) {
        damage(w);
    }
    note_reports(s);
    disk_usage usage = disk_measure(w->disk);
    EXPECT(w, usage.spilled + usage.recorded <= usage.limit + usage.limit / 16);
}

typedef struct recording_survey {
    stream_model *stream;
    uint64_t serials[RANKS];
} recording_survey;

static gstage_status take_entry(void *context, const journal_entry *entry, gstage_error *error) {
    (void)error;
    recording_survey *survey = context;
    for (size_t i = 0; entry->kind == JOURNAL_RUN && i < entry->run.ranks.size; i += 4)
        survey->serials[(uint8_t)entry->run.ranks.data[i]] = entry->serial;
    for (uint32_t rank = 0; rank < RANKS && entry->kind == JOURNAL_STEP; rank++)
        survey->stream->recorded[rank][entry->step.number] |=
            survey->serials[rank] == entry->serial;
    return GSTAGE_OK;
}

static void check_recording(world *w) {
    stream_model *s = &w->streams[RECORDED];
    recording_files files = {0};
    recording_list_files(w->directory, &files, NULL);
    VECTOR_EACH (each, &files)
        if (!each->file)
            assert_ok(journal_read(w->directory, &(journal_cursor){.log = each->log}, take_entry,
                                   &(recording_survey){.stream = s}, &error));
    free(files.items);
    for (uint32_t step = 0; step < count_ended(s, true); step++)
        EXPECT(w, (s->recorded[0][step] && s->recorded[s->size - 1][step]) || s->cancelled[step] ||
                      s->may_miss[step]);
}

/* In the end the readers take what there is, after which only the recording is left. */
static void drain_all(world *w) {
    for (stream_model *s = w->streams; s < w->streams + STREAMS; s++)
        for (rank_model *rank = s->ranks; rank < s->ranks + RANKS; rank++)
            end_writer(rank, true);
    restart(w, false);
    for (uint32_t stream = 0; stream < STREAMS; stream++) {
        stream_model *s = &w->streams[stream];
        while (read_next(w, stream))
            continue;
        expect_missed(w, stream, count_ended(s, true));
        ledger_discard(w->ledger, stream_names[stream], "", &(uint64_t){0});
    }
    disk_finish(w->disk, false);
    EXPECT(w, !disk_measure(w->disk).spilled);
    end_daemon(w);
    if (!w->is_damaged)
        check_recording(w);
}

static void set_up(world *w, const char *base) {
    char text[400];
    snprintf(w->directory, sizeof w->directory, "%s/disk", base);
    snprintf(text, sizeof text,
             "{disk: {directory: %s, limit: %s}, streams: {'*': {readers: [analysis]}, "
             "dropping: {on_full: drop}, recorded: {record: true}}}",
             w->directory, pick(w, 2) ? "1G" : "12M");
    assert_ok(config_parse("test", text, strlen(text), &w->settings, &error));
    w->has_faults = !pick(w, 3);
    for (stream_model *s = w->streams; s < w->streams + STREAMS; s++) {
        s->size = 1 + pick(w, RANKS);
        s->steps = pick(w, 2) ? STEPS : 40;
        s->is_large = pick(w, 2);
        for (rank_model *rank = s->ranks; rank < s->ranks + RANKS; rank++) {
            rank->nonce = random_next(&w->seed) + (uint64_t)getpid();
            rank->beacon = beacon_open(rank->nonce);
        }
    }
    start_daemon(w);
}

TEST(nothing_is_wrong_or_silently_lost) {
    char base[] = "/dev/shm/gstage-test-XXXXXX"; /* where a commit is quick */
    assert_non_null(mkdtemp(base));
    world *w = must_allocate(sizeof *w);
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (uint8_t)random_next(&w->seed);
    for (uint64_t sequence = first_seed; sequence < first_seed + sequences; sequence++) {
        *w = (world){.sequence = sequence, .seed = sequence, .now = 1};
        set_up(w, base);
        for (w->event = 0; w->event < EVENTS; w->event++)
            run_event(w);
        drain_all(w);
        config_free(&w->settings);
        nftw(w->directory, remove_file, 8, FTW_DEPTH | FTW_PHYS);
    }
    free(w);
    rmdir(base);
}

TEST(a_set_of_steps_agrees_with_an_array) {
    enum { RANGE = 400 };
    uint64_t seed = 1;
    step_set set = {0};
    bool has[RANGE] = {0};
    for (int round = 0; round < 20000; round++) {
        uint64_t number = random_below(&seed, RANGE);
        has[number] = random_below(&seed, 100) < (round / 2000 % 2 ? 1 : 50);
        (has[number] ? step_set_add : step_set_remove)(&set, number);
        uint64_t first = random_below(&seed, RANGE);
        uint64_t end = first + random_below(&seed, RANGE - first);
        uint64_t from = NO_STEP;
        uint64_t below = NO_STEP;
        uint64_t count = 0;
        for (uint64_t i = 0; i < RANGE; i++) {
            from = has[i] && i >= first ? min_u64(from, i) : from;
            below = has[i] && i < end ? i : below;
            count += has[i] && i >= first && i < end;
        }
        assert_int_equal(step_set_from(&set, first), from);
        assert_int_equal(step_set_below(&set, end), below);
        assert_int_equal(step_set_count(&set, first, end), count);
    }
    step_set_clear(&set);
}

int main(int argc, char **argv) {
    sequences = argc > 1 ? strtoull(argv[1], NULL, 10) : sequences;
    first_seed = argc > 2 ? strtoull(argv[2], NULL, 10) : 0;
    log_set_level(LOG_ERROR);
    signal(SIGXFSZ, SIG_IGN);
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_set_of_steps_agrees_with_an_array),
                                       cmocka_unit_test(nothing_is_wrong_or_silently_lost)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
