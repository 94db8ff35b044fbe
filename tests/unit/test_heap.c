#include "daemon/runtime/heap.h"
#include "tests/testing.h"

enum { BLOCKS = 64, PAGE = 4096 };

typedef struct {
    BlockId id;
    size_t offset;
    size_t bytes;
} Taken;

static Taken take(Heap *heap, size_t bytes) {
    Taken taken = {.bytes = bytes};
    assert_ok(heap_take(heap, bytes, &taken.id));
    taken.offset = heap_offset(heap, taken.id);
    return taken;
}

TEST(live_blocks_never_overlap_and_all_room_comes_back) {
    Heap heap = {0};
    Taken blocks[BLOCKS] = {0};
    uint64_t random = 1;
    for (int i = 0; i < 20000; i++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        Taken *block = &blocks[random >> 58];
        if (block->id) heap_give(&heap, block->id);
        *block = take(&heap, 1 + (random >> 20) % 5000);
        assert_true(block->offset + block->bytes <= heap.peak);
        for (const Taken *other = blocks; other < blocks + BLOCKS; other++)
            assert_true(other == block || other->offset + other->bytes <= block->offset ||
                        block->offset + block->bytes <= other->offset);
    }
    assert_true(heap.peak < (size_t)BLOCKS * 5000);
    for (int i = 0; i < BLOCKS; i++) heap_give(&heap, blocks[i].id);
    assert_int_equal(heap.top, 0);
    heap_free(&heap);
}

TEST(neighbouring_holes_join) {
    Heap heap = {0};
    Taken blocks[4];
    for (int i = 0; i < 4; i++) blocks[i] = take(&heap, PAGE);
    heap_give(&heap, blocks[0].id);
    heap_give(&heap, blocks[2].id);
    heap_give(&heap, blocks[1].id);
    assert_int_equal(take(&heap, 3 * (size_t)PAGE).offset, 0);
    assert_int_equal(heap.peak, 4 * PAGE);
    heap_free(&heap);
}

TEST(a_top_that_would_wrap_is_refused) {
    Heap heap = {0};
    BlockId block = 0;
    Status status = STATUS_OK;
    for (int i = 0; i < 1 << 16 && status == STATUS_OK; i++)
        status = heap_take(&heap, (size_t)1 << 49, &block);
    assert_int_equal(status, STATUS_OUT_OF_MEMORY);
    heap_free(&heap);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(live_blocks_never_overlap_and_all_room_comes_back),
        cmocka_unit_test(neighbouring_holes_join),
        cmocka_unit_test(a_top_that_would_wrap_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
