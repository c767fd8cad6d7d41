/* The daemon's status. One walk names every figure, and an `outline` writes it in the format asked
 * for: indented text, JSON, or Prometheus metrics. */
#include "daemon/daemon.h"
#include "daemon/outline.h"

#include <unistd.h>

static const char *const path_names[PATHS] = {"shared-memory", "cuda-ipc", "host-staged",
                                              "ucx-host", "ucx-gpu"};

/* People get the figures on short lines with titles; programs get them flat. */
static void line_begin(outline *o, bool for_people, const char *title) {
    if (for_people)
        outline_section(o, title);
}

static void line_end(outline *o, bool for_people) {
    if (for_people)
        outline_end(o);
}

static void report_time(outline *o, bool for_people, const char *key, double seconds) {
    if (!for_people || seconds < 60) {
        outline_real(o, key, seconds);
        return;
    }
    char text[48];
    long whole = (long)seconds;
    snprintf(text, sizeof text, "%ld:%02ld:%02ld", whole / 3600, whole / 60 % 60, whole % 60);
    outline_text(o, key, text);
}

static void report_gpu(outline *o, bool for_people, const engine *gpu) {
    char uuid[48] = "GPU-";
    for (int i = 0; i < 16; i++)
        snprintf(uuid + strlen(uuid), 4, "%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "",
                 gpu->about.uuid[i]);
    outline_item(o, "gpu", "uuid", uuid);
    outline_text(o, "name", gpu->about.name);
    report_time(o, for_people, "busy_seconds", gpu->busy_seconds);
    if (gpu->about.unusable[0])
        outline_text(o, "unusable", gpu->about.unusable);
    line_begin(o, for_people, "memory");
    outline_number(o, "budget_bytes", gpu->arena_budget + gpu->scratch_limit);
    outline_number(o, "arena_bytes", gpu->arena_used);
    outline_number(o, "peak_arena_bytes", gpu->arena_peak);
    outline_number(o, "scratch_bytes", gpu->api->scratch_size(gpu->state, gpu->device));
    line_end(o, for_people);
    outline_end(o);
}

static void report_writer(outline *o, const writer *w) {
    char text[128];
    snprintf(text, sizeof text, "%u", w->rank);
    outline_item(o, "writer", "rank", text);
    outline_number(o, "pid", (uint64_t)w->pid);
    int busiest = 0;
    uint64_t bytes = 0;
    for (int path = 0; path < PATHS; path++) {
        busiest = w->path_bytes[path] > w->path_bytes[busiest] ? path : busiest;
        bytes += w->path_bytes[path];
    }
    outline_text(o, "path", bytes ? path_names[busiest] : "none");
    outline_number(o, "put_bytes", bytes);
    outline_number(o, "stored_steps", w->progress.stored);
    if (w->blocked_by[0])
        outline_text(o, "blocked", w->blocked_by);
    outline_end(o);
}

static void report_reader(outline *o, const claim_listing *reader, size_t index) {
    char unnamed[32];
    snprintf(unnamed, sizeof unnamed, "#%zu", index);
    outline_item(o, "reader", "name", reader->holder.name[0] ? reader->holder.name : unnamed);
    outline_text(o, "mode", reader->latest ? "latest" : "all");
    outline_text(o, "state", reader->state == HOLDER_ATTACHED ? "attached" : "away");
    outline_number(o, "next_step", reader->next_step);
    outline_number(o, "lag_steps", reader->owed_steps);
    outline_end(o);
}

typedef struct report {
    outline *outline;
    bool for_people;
    const ingest *ingest;
} report;

static void report_stream(void *context, stream_listing *s) {
    const report *to = context;
    outline *o = to->outline;
    bool for_people = to->for_people;
    uint64_t kept = 0;
    uint64_t owed = 0;
    bool is_live = false;
    VECTOR_EACH (each, &s->runs) {
        kept += each->kept_steps;
        owed += each->owed_steps;
        is_live |= each->live;
    }
    stream_totals totals = s->totals;
    VECTOR_EACH (each, &to->ingest->writers)
        if (!strcmp((*each)->stream, s->name) && (*each)->blocked_since > 0)
            totals.blocked_seconds += clock_now() - (*each)->blocked_since;
    outline_item(o, "stream", "name", s->name);
    outline_text(o, "state", !s->runs.count ? "awaited" : is_live ? "open" : "ended");
    outline_text(o, "on_full", s->drops ? "drop" : "block");
    if (!for_people)
        outline_number(o, "run",
                       s->runs.count ? run_listing_id(&s->runs.items[s->runs.count - 1]) : 0);
    line_begin(o, for_people, "steps");
    outline_number(o, for_people ? "written" : "steps", s->counts.written);
    outline_number(o, for_people ? "kept" : "kept_steps", kept);
    outline_number(o, for_people ? "owed" : "owed_steps", owed);
    outline_number(o, for_people ? "dropped" : "dropped_steps", s->counts.dropped);
    outline_number(o, for_people ? "refused" : "refused_steps", s->counts.refused);
    line_end(o, for_people);
    line_begin(o, for_people, "data");
    outline_number(o, "in_bytes", totals.raw_bytes);
    outline_number(o, "compressed_bytes", totals.stored_bytes);
    outline_real(o, "ratio",
                 totals.stored_bytes ? (double)totals.raw_bytes / (double)totals.stored_bytes : 1);
    report_time(o, for_people, "blocked_seconds", totals.blocked_seconds);
    line_end(o, for_people);
    outline_list(o, "writers");
    VECTOR_EACH (each, &to->ingest->writers)
        if (!strcmp((*each)->stream, s->name))
            report_writer(o, *each);
    outline_end(o);
    outline_list(o, "readers");
    for (size_t i = 0; i < s->readers.count; i++)
        report_reader(o, &s->readers.items[i], i);
    outline_end(o);
    outline_end(o);
}

char *report_make(daemon_state *d, gstage_format format) {
    bool for_people = format == GSTAGE_FORMAT_TEXT;
    store_usage usage = store_measure(d->store);
    outline *o = outline_create(format);
    outline_text(o, "version", GSTAGE_VERSION);
    outline_text(o, "node", d->directory.node);
    outline_number(o, "pid", (uint64_t)getpid());
    outline_text(o, "backend", d->encoder.backend);
    report_time(o, for_people, "uptime_seconds", clock_now() - d->started_at);
    outline_number(o, "lost_steps", ledger_lost_steps(d->ledger));
    line_begin(o, for_people, "network");
    outline_text(o, "listen", d->contact.network[0] ? d->contact.network : d->contact.local);
    outline_number(o, "out_bytes", d->egress.bytes_out);
    line_end(o, for_people);
    outline_section(o, "memory");
    outline_number(o, "budget_bytes", d->host_budget);
    outline_number(o, "index_bytes", usage.index);
    outline_number(o, "arena_bytes", d->encoder.engines[0].arena_used);
    line_begin(o, for_people, "store");
    outline_number(o, for_people ? "used_bytes" : "store_bytes", usage.data);
    outline_number(o, for_people ? "capacity_bytes" : "store_capacity_bytes", usage.data_limit);
    line_end(o, for_people);
    outline_end(o);
    outline_list(o, "gpus");
    for (int i = 1; i < d->encoder.engine_count; i++)
        report_gpu(o, for_people, &d->encoder.engines[i]);
    outline_end(o);
    outline_list(o, "streams");
    ledger_survey(d->ledger, report_stream, &(report){o, for_people, &d->ingest});
    outline_end(o);
    return outline_finish(o);
}
