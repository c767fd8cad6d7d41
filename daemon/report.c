#include "daemon/report.h"

#include "daemon/report_writer.h"

#include <unistd.h>

/* People get the figures on short lines with titles; programs get them flat. */
static void line_begin(report_writer *out, bool for_people, const char *title) {
    if (for_people)
        report_section(out, title);
}

static void line_end(report_writer *out, bool for_people) {
    if (for_people)
        report_end(out);
}

static void report_time(report_writer *out, bool for_people, const char *key, double seconds) {
    if (!for_people || seconds < 60) {
        report_real(out, key, seconds);
        return;
    }
    char text[48];
    long whole = (long)seconds;
    snprintf(text, sizeof text, "%ld:%02ld:%02ld", whole / 3600, whole / 60 % 60, whole % 60);
    report_text(out, key, text);
}

static void describe_gpu(report_writer *out, bool for_people, engine *gpu) {
    const engine_facts *facts = engine_describe(gpu);
    const arena_budget *budget = engine_budget(gpu);
    char uuid[48] = "GPU-";
    for (int i = 0; i < 16; i++)
        snprintf(uuid + strlen(uuid), 4, "%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "",
                 facts->about.uuid[i]);
    report_item(out, "gpu", "uuid", uuid);
    line_begin(out, for_people, "device");
    report_text(out, "name", facts->about.name);
    report_time(out, for_people, "busy_seconds", facts->busy_seconds);
    if (facts->about.unusable[0])
        report_text(out, "unusable", facts->about.unusable);
    line_end(out, for_people);
    line_begin(out, for_people, "memory");
    report_number(out, "budget_bytes", budget->total);
    report_number(out, "arena_bytes", budget->used);
    report_number(out, "peak_arena_bytes", budget->peak);
    report_number(out, "scratch_bytes", budget->scratch);
    line_end(out, for_people);
    report_end(out);
}

static void describe_disk(report_writer *out, bool for_people, disk_usage usage) {
    report_section(out, "disk");
    report_text(out, "directory", usage.directory);
    report_text(out, "state", usage.state);
    if (usage.trouble[0])
        report_text(out, "trouble", usage.trouble);
    line_begin(out, for_people, "files");
    report_number(out, "limit_bytes", usage.limit);
    report_number(out, "spilled_bytes", usage.spilled);
    report_number(out, "recorded_bytes", usage.recorded);
    report_number(out, "written_bytes", usage.written);
    line_end(out, for_people);
    report_end(out);
}

static void describe_writer(report_writer *out, const writer_status *w) {
    char text[128];
    snprintf(text, sizeof text, "%u", w->rank);
    report_item(out, "writer", "rank", text);
    report_number(out, "pid", (uint64_t)w->pid);
    report_text(out, "path", w->path);
    report_number(out, "put_bytes", w->put_bytes);
    report_number(out, "stored_steps", w->stored_steps);
    if (w->blocked_by[0])
        report_text(out, "blocked", w->blocked_by);
    report_end(out);
}

static void describe_reader(report_writer *out, const claim_listing *reader, size_t index) {
    char unnamed[32];
    snprintf(unnamed, sizeof unnamed, "#%zu", index);
    report_item(out, "reader", "name", reader->holder.name[0] ? reader->holder.name : unnamed);
    report_text(out, "mode", reader->holder.is_group ? "group" : reader->latest ? "latest" : "all");
    if (reader->holder.is_group)
        report_number(out, "workers", reader->workers);
    report_text(out, "state", reader->state == HOLDER_ATTACHED ? "attached" : "away");
    report_number(out, "next_step", reader->next_step);
    report_number(out, "lag_steps", reader->owed_steps);
    report_end(out);
}

/* The stream's setting, and for `auto` what that comes to at present, and why. */
static void describe_compression(report_writer *out, bool for_people, const stream_listing *s,
                                 bool is_crowded) {
    static const char *const codecs[] = {[GSTAGE_CODEC_LOSSLESS] = "lossless",
                                         [GSTAGE_CODEC_NONE] = "none",
                                         [GSTAGE_CODEC_BOUNDED] = "bounded"};
    static const char *const reasons[] = {[DESTINATION_THIS_NODE] = "all readers are on this node",
                                          [DESTINATION_NO_READER] = "there is no reader yet",
                                          [DESTINATION_ABSENT_READER] = "a reader is awaited",
                                          [DESTINATION_OTHER_NODE] = "a reader is on another node",
                                          [DESTINATION_DISK] = "steps go to a disk"};
    const coding *wanted = &s->coding;
    bool stays = s->destination == DESTINATION_THIS_NODE;
    line_begin(out, for_people, "compression");
    report_text(out, for_people ? "setting" : "compression",
                wanted->is_auto ? "auto" : codecs[wanted->codec]);
    if (wanted->is_auto) {
        report_text(out, for_people ? "now" : "compression_now",
                    codecs[stays && !is_crowded ? GSTAGE_CODEC_NONE : wanted->codec]);
        report_text(out, for_people ? "because" : "compression_because",
                    stays && is_crowded ? "steps take over half of the store"
                                        : reasons[s->destination]);
    }
    line_end(out, for_people);
}

typedef struct report {
    report_writer *out;
    bool for_people;
    const ingest *ingest;
    bool has_disk;
} report;

static void describe_stream(void *context, stream_listing *s) {
    const report *to = context;
    report_writer *out = to->out;
    bool for_people = to->for_people;
    uint64_t kept = 0;
    uint64_t owed = 0;
    uint64_t on_disk = 0;
    bool is_live = false;
    VECTOR_EACH (each, &s->runs) {
        kept += each->kept_steps;
        owed += each->owed_steps;
        on_disk += each->disk_steps;
        is_live |= each->live;
    }
    stream_totals totals = s->totals;
    VECTOR(writer_status) writers = {0};
    const writer *w;
    for (size_t i = 0; (w = ingest_writer_at(to->ingest, i)); i++) {
        writer_status status = writer_describe(w);
        if (strcmp(status.stream, s->name) != 0)
            continue;
        must(VECTOR_PUSH(&writers, status));
        totals.blocked_seconds += status.blocked_since > 0 ? clock_now() - status.blocked_since : 0;
    }
    report_item(out, "stream", "name", s->name);
    report_text(out, "state", !s->runs.count ? "awaited" : is_live ? "open" : "ended");
    report_text(out, "on_full", s->drops ? "drop" : "block");
    if (s->records)
        report_text(out, "record", "true");
    if (!for_people)
        report_number(out, "run",
                      s->runs.count ? run_listing_id(&s->runs.items[s->runs.count - 1]) : 0);
    line_begin(out, for_people, "steps");
    report_number(out, for_people ? "written" : "steps", s->counts.written);
    report_number(out, for_people ? "kept" : "kept_steps", kept);
    report_number(out, for_people ? "owed" : "owed_steps", owed);
    report_number(out, for_people ? "dropped" : "dropped_steps", s->counts.dropped);
    report_number(out, for_people ? "refused" : "refused_steps", s->counts.refused);
    if (to->has_disk)
        report_number(out, for_people ? "on_disk" : "disk_steps", on_disk);
    line_end(out, for_people);
    line_begin(out, for_people, "data");
    report_number(out, "in_bytes", totals.raw_bytes);
    report_number(out, "compressed_bytes", totals.stored_bytes);
    report_real(out, "ratio",
                totals.stored_bytes ? (double)totals.raw_bytes / (double)totals.stored_bytes : 1);
    report_time(out, for_people, "blocked_seconds", totals.blocked_seconds);
    line_end(out, for_people);
    describe_compression(out, for_people, s, ingest_is_crowded(to->ingest));
    report_list(out, "writers");
    VECTOR_EACH (each, &writers)
        describe_writer(out, each);
    free(writers.items);
    report_end(out);
    report_list(out, "readers");
    for (size_t i = 0; i < s->readers.count; i++)
        describe_reader(out, &s->readers.items[i], i);
    report_end(out);
    report_end(out);
}

char *report_make(const daemon_context *d, gstage_format format) {
    bool for_people = format == GSTAGE_FORMAT_TEXT;
    const encoder_facts *encoding = encoder_describe(d->encoder);
    store_usage usage = store_measure(d->store);
    report_writer *out = report_writer_create(format);
    report_text(out, "version", GSTAGE_VERSION);
    report_text(out, "node", d->directory.node);
    report_number(out, "pid", (uint64_t)getpid());
    report_text(out, "backend", encoding->backend_name);
    report_time(out, for_people, "uptime_seconds", clock_now() - d->started_at);
    report_number(out, "lost_steps", ledger_lost_steps(d->ledger));
    line_begin(out, for_people, "network");
    report_text(out, "listen", d->contact.network[0] ? d->contact.network : d->contact.local);
    report_number(out, "out_bytes", egress_sent_bytes(d->egress));
    line_end(out, for_people);
    report_section(out, "memory");
    report_number(out, "budget_bytes", d->host_budget);
    report_number(out, "index_bytes", usage.index);
    report_number(out, "arena_bytes", engine_budget(encoding->host)->used);
    line_begin(out, for_people, "store");
    report_number(out, for_people ? "used_bytes" : "store_bytes", usage.data);
    report_number(out, for_people ? "capacity_bytes" : "store_capacity_bytes", usage.data_limit);
    line_end(out, for_people);
    report_end(out);
    if (d->disk)
        describe_disk(out, for_people, disk_measure(d->disk));
    report_list(out, "gpus");
    for (int i = 0; i < encoding->gpu_count; i++)
        describe_gpu(out, for_people, encoding->gpus[i]);
    report_end(out);
    report_list(out, "streams");
    ledger_list(d->ledger, describe_stream, &(report){out, for_people, d->ingest, d->disk});
    report_end(out);
    return report_writer_finish(out);
}
