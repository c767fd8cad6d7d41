/* Copies by pitches, against a copy element by element, for random layouts. */
#include "common/array/box.h"
#include "common/array/pitched.h"
#include "common/util.h"
#include "tests/support/samples.h"
#include "tests/support/unit.h"

/* Transfers happen only when they are waited for, as late as a GPU might make them. */
typedef VECTOR(gstage_transfer) transfer_queue;

static gstage_status queue_transfer(void *queue, const gstage_transfer *next, gstage_error *error) {
    (void)error;
    assert_true(next->rows <= 1 ||
                (next->to_pitch >= next->size && next->from_pitch >= next->size));
    assert_true(VECTOR_PUSH((transfer_queue *)queue, *next));
    return GSTAGE_OK;
}

static gstage_status run_transfers(void *context, gstage_error *error) {
    (void)error;
    transfer_queue *queue = context;
    VECTOR_EACH (each, queue)
        for (size_t row = 0; row < each->rows; row++)
            memcpy((char *)each->to + row * each->to_pitch,
                   (const char *)each->from + row * each->from_pitch, each->size);
    queue->count = 0;
    return GSTAGE_OK;
}

/* Padded, permuted and reversed; a source may also repeat. Returns the size of its buffer. */
static size_t lay_out(uint64_t *seed, const strided_copy *copy, bool may_repeat, int64_t *strides,
                      size_t *origin) {
    bool is_plain = random_below(seed, 2);
    int first = is_plain ? 0 : (int)random_below(seed, (uint64_t)copy->ndim);
    size_t size = copy->element_size + (random_below(seed, 4) ? 0 : 3);
    *origin = 0;
    for (int i = copy->ndim - 1; i >= 0; i--) {
        int axis = (first + i) % copy->ndim;
        uint64_t kind = is_plain ? 2 : random_below(seed, 4);
        strides[axis] = kind == 0 ? -(int64_t)size : (int64_t)size;
        *origin += kind == 0 ? size * (copy->count[axis] - 1) : 0;
        if (kind == 1 && may_repeat)
            strides[axis] = 0;
        else
            size *= copy->count[axis] + random_below(seed, 2);
    }
    return size;
}

static void check_layout(uint64_t seed, transfer_queue *queue) {
    strided_copy copy = {.element_size = (size_t)1 << random_below(&seed, 5),
                         .ndim = 1 + (int)random_below(&seed, 5)};
    for (int axis = 0; axis < copy.ndim; axis++)
        copy.count[axis] = 1 + random_below(&seed, 6);
    size_t to_origin;
    size_t from_origin;
    size_t to_size = lay_out(&seed, &copy, false, copy.to_strides, &to_origin);
    size_t from_size = lay_out(&seed, &copy, true, copy.from_strides, &from_origin);
    char *from = test_malloc(from_size);
    char *to = test_calloc(1, to_size);
    char *expected = test_calloc(1, to_size);
    for (size_t i = 0; i < from_size; i++)
        from[i] = (char)random_next(&seed);
    copy.to = to + to_origin;
    copy.from = from + from_origin;
    for (uint64_t i = 0; i < box_volume(copy.ndim, copy.count); i++) {
        box at = box_next_slab(copy.ndim, copy.count, i, 1);
        memcpy(expected + to_origin + box_offset(copy.ndim, at.start, copy.to_strides),
               copy.from + box_offset(copy.ndim, at.start, copy.from_strides), copy.element_size);
    }
    pitched_copier copier = {queue_transfer, run_transfers, queue};
    assert_ok(copy_by_pitches(copy, &copier, &error));
    run_transfers(queue, NULL);
    assert_memory_equal(to, expected, to_size);
    test_free(from);
    test_free(to);
    test_free(expected);
}

TEST(random_layouts_are_copied_and_their_gaps_are_left_alone) {
    transfer_queue queue = {0};
    for (uint64_t seed = 0; seed < 3000; seed++)
        check_layout(seed, &queue);
    free(queue.items);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_layouts_are_copied_and_their_gaps_are_left_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
