/* A reader's catalog, given records and codecs that were added after it was built. */
#include "client/reader/index/catalog.h"
#include "client/reader/index/plan.h"
#include "common/codec/codec.h"
#include "tests/support/unit.h"

enum { ELEMENTS = 4, LATER_KIND = 200, LATER_CODEC = 77 };

static void put_slab(wire *out, char name, uint64_t block_id) {
    tile_row row = tile_row_make(&(gstage_range){.known = true, .max.f = 9}, 48);
    slab_record record = {.info = {.name = {name},
                                   .type = GSTAGE_FLOAT32,
                                   .ndim = 1,
                                   .block_id = block_id,
                                   .shape = {ELEMENTS},
                                   .block.count = {ELEMENTS},
                                   .slab.count = {ELEMENTS}},
                          .tile = {ELEMENTS},
                          .first_tile = block_id,
                          .rows = {(const char *)&row, sizeof row}};
    wire_kind(out, RECORD_SLAB);
    wire_slab_record(out, &record);
}

static void put_later_record(wire *out) {
    wire_kind(out, LATER_KIND);
    wire_bytes(out, &(span){"\x01\x02\xc4", 3});
}

/* Makes a part of the records, and empties them. */
static void put_part(buffer *parts, buffer *records) {
    wire out = wire_writer(parts);
    wire_part_entry(&out, &(part_entry){.id = 1,
                                        .checksum = chunk_checksum(records->items, records->count),
                                        .records = {records->items, records->count},
                                        .tiles = {"", 0}});
    VECTOR_CLEAR(records);
}

static catalog *load(const buffer *parts, gstage_status expected) {
    catalog *c = catalog_create();
    assert_status(expected, catalog_add(c, 0, (span){parts->items, parts->count}, &error));
    assert_ok(catalog_seal(c, &error));
    return c;
}

static variable *find(catalog *c, const char *name) {
    variable *found = NULL;
    assert_ok(catalog_find(c, name, &found, &error));
    assert_non_null(found);
    return found;
}

TEST(an_unknown_record_is_skipped_wherever_it_stands) {
    for (unsigned places = 0; places < 1 << 6; places++) {
        buffer records = {0};
        buffer parts = {0};
        wire out = wire_writer(&records);
        for (unsigned place = 0; place < 6; place++) {
            if (places >> place & 1)
                put_later_record(&out);
            if (place == 0 || place == 2) {
                put_slab(&out, place ? 'v' : 'u', place);
            } else if (place == 1) {
                wire_kind(&out, RECORD_BOUND);
                wire_bound(&out, &(double){0.5});
            } else if (place == 4) {
                wire_kind(&out, RECORD_ATTRIBUTE);
                wire_attribute(&out, &(attribute_record){.name = "units",
                                                         .type = GSTAGE_STRING,
                                                         .values = {"m/s", 3}});
            } else {
                put_part(&parts, &records);
            }
        }
        put_later_record(&out); /* a part of nothing else */
        put_part(&parts, &records);
        catalog *c = load(&parts, GSTAGE_OK);
        assert_int_equal(catalog_describe(c).variable_count, 2);
        assert_true(find(c, "u")->about.error_bound == 0.5);
        assert_true(find(c, "v")->about.error_bound == 0);
        assert_string_equal(catalog_find_attribute(c, NULL, "units")->values, "m/s");
        catalog_destroy(c);
        free(parts.items);
    }
}

TEST(an_unknown_record_without_its_one_binary_field_is_damage) {
    for (int fields = 0; fields < 2; fields++) {
        buffer records = {0};
        buffer parts = {0};
        wire out = wire_writer(&records);
        put_slab(&out, 'u', 0);
        wire_kind(&out, LATER_KIND);
        if (fields)
            wire_u64(&out, &(uint64_t){5});
        put_part(&parts, &records);
        catalog_destroy(load(&parts, GSTAGE_CORRUPT));
        free(parts.items);
    }
}

static gstage_status plan_whole(catalog *c, const char *name, size_t *tiles, gstage_error *error) {
    float values[ELEMENTS];
    gstage_request request = {.name = name,
                              .destination = {values, GSTAGE_FLOAT32, 1, .count = {ELEMENTS},
                                              .memory = GSTAGE_MEMORY_HOST}};
    read_target target;
    read_plan plan = {0};
    gstage_status status = plan_request(find(c, name), &request, &target, &plan, &(bool){0}, error);
    *tiles = plan.fetches.count;
    plan_free(&plan);
    return status;
}

TEST(an_unknown_codec_fails_only_the_reads_that_need_it) {
    buffer records = {0};
    buffer parts = {0};
    wire out = wire_writer(&records);
    put_slab(&out, 'u', 0);
    wire_kind(&out, RECORD_CODEC);
    wire_codec(&out, &(uint32_t){LATER_CODEC});
    put_slab(&out, 'v', 1);
    put_slab(&out, 'w', 2);
    wire_kind(&out, RECORD_CODEC);
    wire_codec(&out, &(uint32_t){CODEC_ID_BLOSC2});
    put_part(&parts, &records);
    catalog *c = load(&parts, GSTAGE_OK);
    size_t tiles = 0;
    gstage_error refusal = {0};
    assert_true(find(c, "u")->about.range.max.f == 9);
    assert_int_equal(plan_whole(c, "u", &tiles, &refusal), GSTAGE_REFUSED);
    assert_non_null(strstr(refusal.text, "codec 77"));
    assert_ok(plan_whole(c, "v", &tiles, &error));
    assert_int_equal(tiles, 1);
    assert_ok(plan_whole(c, "w", &tiles, &error));
    assert_int_equal(tiles, 1);
    catalog_destroy(c);
    free(parts.items);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_unknown_record_is_skipped_wherever_it_stands),
        cmocka_unit_test(an_unknown_record_without_its_one_binary_field_is_damage),
        cmocka_unit_test(an_unknown_codec_fails_only_the_reads_that_need_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
