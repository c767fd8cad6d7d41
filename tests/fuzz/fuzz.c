/* libFuzzer targets, one for each parser. The build picks one with -DTARGET=. */
#include "client/reader/agreement/step_agreement.h"
#include "client/reader/index/catalog.h"
#include "common/codec/chunk.h"
#include "common/codec/chunk_header.h"
#include "common/os/contact.h"
#include "common/wire/control.h"
#include "common/wire/listing.h"
#include "daemon/config/units.h"

static void expect(bool condition) {
    if (!condition)
        abort();
}

/* What is printed is input too. */
void fuzz_config(span input) {
    config settings;
    char *printed = NULL;
    size_t size = 0;
    if (!config_parse("fuzz", input.data, input.size, &settings, NULL)) {
        FILE *out = open_memstream(&printed, &size);
        config_print(&settings, out);
        fclose(out);
        config_coding(&settings, "flow", "u");
    }
    config_free(&settings);
    config_parse("fuzz", printed ? printed : "", size, &settings, NULL);
    config_free(&settings);
    free(printed);
}

void fuzz_units(span input) {
    char *text = strndup(input.data, input.size);
    char *expanded;
    amount size;
    cpu_set_t cpus;
    expect(parse_amount(text, &size) || amount_of(size, GIB) <= GIB * MIB);
    parse_duration(text, &(double){0});
    parse_count(text, &(uint64_t){0});
    parse_flag(text, &(bool){0});
    expect(parse_cpus(text, &cpus) || CPU_COUNT(&cpus));
    expand_variables(text, &expanded, NULL);
    free(expanded);
    free(text);
}

void fuzz_contact(span input) {
    contact found;
    expect(contact_parse(input.data, input.size, &found, NULL) || contact_id(&found));
}

/* A slab that is accepted can be tiled. */
void fuzz_control(span input) {
    wire in[] = {wire_reader(input), wire_reader(input), wire_reader(input), wire_reader(input),
                 wire_reader(input), wire_reader(input), wire_reader(input)};
    control_slab slab = {0};
    wire_control_open(&in[0], &(control_open){0});
    wire_control_ask(&in[1], &(control_ask){0});
    wire_control_grant(&in[2], &(control_grant){0});
    wire_control_progress(&in[3], &(control_progress){0});
    wire_attribute(&in[4], &(attribute_record){0});
    wire_error(&in[5], &(gstage_error){0});
    wire_control_slab(&in[6], &slab);
    if (in[6].failed)
        return;
    uint64_t tile[GSTAGE_MAX_DIMS];
    size_t size = gstage_type_size(slab.info.type);
    tiling_choose((int)slab.info.ndim, slab.info.slab.count, size, slab.offset, slab.flagged, tile);
    expect(box_volume((int)slab.info.ndim, tile) * size <= GSTAGE_TILE_BYTES);
}

void fuzz_protocol(span input) {
    wire in[] = {wire_reader(input), wire_reader(input), wire_reader(input), wire_reader(input)};
    wire_seek_request(&in[0], &(seek_request){0});
    wire_fetch_request(&in[1], &(fetch_request){0});
    wire_tile_reply(&in[2], &(tile_reply){0});
    daemon_report reports[3] = {0};
    for (size_t i = 0; i < LENGTH(reports); i++) {
        wire_seek_answer(&in[3], PROTOCOL_VERSION, &reports[i].answer);
        reports[i].answered = reports[i].heard = !in[3].failed;
    }
    step_agreement_reach(reports, LENGTH(reports),
                         &(seek_request){.target = reports[0].answer.from, .aim = input.size % 3});
    wire listed = wire_reader(input);
    run_listing listing = {0};
    wire_run_listing(&listed, &listing);
    free(listing.claims.items);
}

static void examine_all(catalog *c) {
    const char *name;
    variable *found;
    for (size_t i = 0; !catalog_name_at(c, i, &name, NULL) && name; i++)
        catalog_find(c, name, &found, NULL);
}

/* The input is a part's records, given a checksum that holds. */
void fuzz_index(span input) {
    buffer parts = {0};
    wire out = wire_writer(&parts);
    for (uint32_t rank = 0; rank <= input.size % 2; rank++)
        wire_part_entry(
            &out, &(part_entry){1, rank, chunk_checksum(input.data, input.size), input, input});
    catalog *c = catalog_create();
    expect(c);
    if (!catalog_add(c, 0, (span){parts.items, parts.count}, NULL) && !catalog_seal(c, NULL))
        examine_all(c);
    catalog_destroy(c);
    free(parts.items);
}

/* The input follows a plausible header, and is given a checksum that holds. */
void fuzz_chunk(span input) {
    enum { ELEMENTS = 100 };
    size_t size = sizeof(chunk_header) + input.size;
    uint32_t element_size = 1U << input.size % 5;
    chunk_header header =
        chunk_header_planes(element_size * ELEMENTS, element_size, 65536, (uint32_t)size);
    char *chunk = malloc(size);
    char *room = malloc(header.size);
    if (chunk && room) {
        header.flags ^= input.size % 2 ? (uint8_t)input.data[input.size - 1] : 0;
        memcpy(chunk, &header, sizeof header);
        memcpy(chunk + sizeof header, input.data, input.size);
        chunk_claim claim = {.data = chunk,
                             .size = size,
                             .checksum = chunk_checksum(chunk, size),
                             .elements = ELEMENTS,
                             .element_size = element_size};
        chunk_decode(&claim, room, NULL, NULL);
    }
    free(chunk);
    free(room);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    TARGET((span){(const char *)data, size});
    return 0;
}
