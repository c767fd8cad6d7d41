#include "client/reader/recording/playback.h"

#include "client/reader/agreement/group.h"
#include "client/reader/recording/step_loader.h"

#include <poll.h>

struct playback {
    gstage_group group;
    name_buffer stream;
    catalog *catalog;
    blob_reader *files;
    cursor *cursor; /* this and the loader are only the first member's */
    step_loader *loader;
    buffer round; /* the last one, into which the catalog points */
    uint64_t index_bytes;
};

/* In each round of a wait, the first member sends this, and then the step's changes or the text of
 * a failure. Another member sends one byte if it has been interrupted. */
typedef struct round_head {
    gstage_status status; /* GSTAGE_TIMEOUT while the wait goes on */
    bool is_late;
    gstage_step step;
    size_t size;
} round_head;

gstage_status playback_open(const cursor_setup *setup, const gstage_group *group, catalog *c,
                            playback **result, gstage_error *error) {
    playback *p = *result = calloc(1, sizeof *p);
    if (!p)
        return FAIL_MEMORY(error);
    *p = (playback){.group = *group, .catalog = c};
    snprintf(p->stream, sizeof p->stream, "%s", setup->stream);
    char *directory = NULL;
    TRY(survey_resolve_directory(setup->directory, &directory, error));
    p->files = blob_reader_create(directory, true);
    free(directory);
    if (!p->files || (!p->group.rank && !(p->loader = step_loader_create(p->files))))
        return FAIL_MEMORY(error);
    return p->group.rank ? GSTAGE_OK : cursor_open(setup, &p->cursor, error);
}

void playback_destroy(playback *p) {
    if (!p)
        return;
    catalog_leave_step(p->catalog);
    step_loader_destroy(p->loader);
    cursor_destroy(p->cursor);
    blob_reader_destroy(p->files);
    free(p->round.items);
    free(p);
}

blob_reader *playback_files(const playback *p) {
    return p->files;
}

uint64_t playback_index_bytes(const playback *p) {
    return p->index_bytes + (p->cursor ? cursor_survey(p->cursor)->bytes : 0);
}

static gstage_status fail_step(const playback *p, uint64_t number, const gstage_error *cause,
                               gstage_error *error) {
    return FAIL(error, cause->status, "step %llu of stream %.260s cannot be read: %.700s",
                (unsigned long long)number, text_quote(p->stream).text, cause->text);
}

/* Notes what has become of a step that the cursor has given. */
static void conclude_step(playback *p, uint64_t asked, uint64_t number, gstage_status status) {
    if (status)
        step_loader_forget(p->loader);
    if (asked == NO_STEP && (!status || status == GSTAGE_CORRUPT))
        cursor_advance(p->cursor, number, status);
}

/* The first member's part of a round. The bytes are empty if memory has run out. */
static buffer look_for_step(playback *p, uint64_t number, bool is_late) {
    round_head head = {.is_late = is_late};
    gstage_error failure;
    gstage_error cause;
    const matched_run *run;
    buffer out = {0};
    if (!buffer_append(&out, &head, sizeof head))
        return out;
    head.status = cursor_find(p->cursor, number, &run, &head.step, &failure);
    if (!head.status && step_loader_read(p->loader, run, head.step.number, &out, &cause)) {
        head.status = fail_step(p, head.step.number, &cause, &failure);
        conclude_step(p, number, head.step.number, head.status);
    }
    if (head.status) {
        out.count = sizeof head;
        buffer_append(&out, failure.text, strlen(failure.text));
    }
    head.size = out.count - sizeof head;
    memcpy(out.items, &head, sizeof head);
    return out;
}

static gstage_status enter_step(playback *p, uint64_t asked, span changes, gstage_step *step,
                                gstage_error *error) {
    gstage_error cause;
    gstage_status status = step_loader_apply(changes, p->catalog, &cause);
    if (p->cursor)
        conclude_step(p, asked, step->number, status);
    if (status)
        return fail_step(p, step->number, &cause, error);
    p->index_bytes += changes.size;
    step->variable_count = catalog_describe(p->catalog).variable_count;
    step->attribute_count = catalog_describe(p->catalog).attribute_count;
    return GSTAGE_OK;
}

gstage_status playback_open_step(playback *p, uint64_t number, deadline limit, gstage_step *step,
                                 gstage_error *error) {
    catalog_leave_step(p->catalog);
    limit = deadline_start(limit);
    for (int pause_ms = 1;; pause_ms = (int)min_u64(2 * (uint64_t)pause_ms, DEADLINE_SLICE_MS)) {
        gstage_status left = deadline_check(&limit);
        buffer mine = p->cursor ? look_for_step(p, number, left == GSTAGE_TIMEOUT) : (buffer){0};
        if (left == GSTAGE_INTERRUPTED)
            buffer_append(&mine, "", 1);
        VECTOR_CLEAR(&p->round);
        TRY(group_gather(&p->group, &mine, &p->round, error));
        round_head head;
        if (p->round.count < sizeof head)
            return FAIL_MEMORY(error);
        memcpy(&head, p->round.items, sizeof head);
        span rest = {p->round.items + sizeof head, head.size};
        bool is_interrupted = p->round.count > sizeof head + head.size;
        *step = head.step;
        if (!head.status)
            return enter_step(p, number, rest, step, error);
        if (head.status != GSTAGE_TIMEOUT)
            return FAIL(error, head.status, "%.*s", (int)rest.size, rest.data);
        gstage_status status = is_interrupted ? GSTAGE_INTERRUPTED : GSTAGE_TIMEOUT;
        if (is_interrupted || head.is_late)
            return FAIL(error, status, "%s waiting for stream %.260s: %.*s", deadline_verb(status),
                        text_quote(p->stream).text, (int)rest.size, rest.data);
        if (p->cursor)
            poll(NULL, 0, clock_wait_ms(limit.at, pause_ms));
    }
}
