/* Seeded properties of the store, against plain models. */
#include "daemon/store/store.h"
#include "tests/support/samples.h"
#include "tests/support/unit.h"

TEST(the_heap_never_hands_out_a_byte_twice) {
    heap memory;
    assert_ok(heap_open(&memory, 2 * MIB, &error));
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

typedef struct model {
    store store;
    stream *stream;
    run *run;
    seek_request questions[2];
    cursor *readers[2];
} model;

static void seal_step(model *m, uint32_t rank) {
    part_list parts = {0};
    uint64_t number = run_member(m->run, rank)->sealed;
    assert_true(VECTOR_PUSH(&parts, part_create(rank, number, 0)));
    if (number % 10 == 0)
        assert_true(VECTOR_PUSH(&parts, part_create(rank, number, 1)));
    run_seal(&m->store, m->run, rank, &parts);
}

/* An `all` reader gets exactly its next step, with both ranks and their lasting parts. */
static void read_step(model *m, size_t which) {
    seek_request *question = &m->questions[which];
    uint64_t wanted = round_up(question->target.step, question->every);
    seek_answer answer;
    const run *found;
    const step *got = stream_seek(m->stream, m->readers[which], question, &answer, &found);
    assert_int_equal(got != NULL, wanted < m->run->whole);
    if (!got)
        return;
    assert_int_equal(got->number, wanted);
    assert_int_equal(got->parts.count, 2);
    VECTOR_EACH (item, &m->run->lasting)
        assert_int_equal(lasting_at(item, wanted)->step, wanted / 10 * 10);
    question->target.step = wanted + 1;
    cursor_finish(m->stream, m->readers[which], question->target, question->target);
}

TEST(a_step_that_is_owed_never_gives_way) {
    for (uint64_t round = 0; round < 200; round++) {
        uint64_t seed = round;
        model m = {0};
        config settings = {0};
        assert_ok(store_open(&m.store, &settings, 2 * MIB, GIB, &error));
        assert_ok(store_stream(&m.store, "s", &m.stream, &error));
        for (uint32_t rank = 0; rank < 2; rank++) {
            assert_ok(run_join(&m.store, m.stream, rank, 2, 7, 0, &m.run, &error));
            m.questions[rank] =
                (seek_request){.every = 1 + random_below(&seed, 4), .target = {7, 0}};
            assert_ok(cursor_attach(m.stream, &m.questions[rank], &m.readers[rank], &error));
        }
        for (int move = 0; move < 1000; move++) {
            uint64_t choice = random_below(&seed, 5);
            if (choice < 2)
                seal_step(&m, (uint32_t)choice);
            else if (choice < 4)
                read_step(&m, choice - 2);
            else
                store_make_room(&m.store, NULL);
        }
        for (uint32_t rank = 0; rank < 2; rank++) {
            run_leave(&m.store, m.run, rank, MEMBER_CLOSED);
            cursor_detach(&m.store, m.stream, m.readers[rank], false);
        }
        while (store_make_room(&m.store, NULL))
            continue;
        assert_int_equal(m.store.free_slots.count, m.store.slots.count);
        store_close(&m.store);
        assert_int_equal(m.store.charged, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_heap_never_hands_out_a_byte_twice),
        cmocka_unit_test(a_step_that_is_owed_never_gives_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
