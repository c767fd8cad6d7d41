/* Seeded properties of the store, against plain models. */
#include "daemon/store/run.h"
#include "tests/support/samples.h"
#include "tests/support/unit.h"

TEST(the_heap_never_hands_out_a_byte_twice) {
    heap memory;
    assert_ok(heap_open(&memory, 0, 2 * MIB, &error));
    gstage_extent taken[200] = {0};
    uint64_t seed = 0;
    for (int round = 0; round < 50000 + (int)LENGTH(taken); round++) {
        size_t slot = round < 50000 ? random_below(&seed, LENGTH(taken)) : (size_t)round - 50000;
        gstage_extent *own = &taken[slot];
        for (size_t at = 0; at < own->size; at += 64)
            assert_int_equal(own->data[at], slot);
        heap_give(&memory, own->data, own->size);
        size_t least = 64 * (1 + random_below(&seed, 200));
        *own = round < 50000 ? heap_take(&memory, least, 2 * least) : (gstage_extent){0};
        assert_true(!own->size || (own->size >= least && own->size <= 2 * least));
        for (size_t at = 0; at < own->size; at += 64)
            own->data[at] = (uint8_t)slot;
    }
    assert_int_equal(memory.used, 0);
    assert_int_equal(heap_take(&memory, 1, SIZE_MAX).size, 2 * MIB); /* the holes are one again */
    heap_close(&memory);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_heap_never_hands_out_a_byte_twice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
