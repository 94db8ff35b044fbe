#include "daemon/engine/heap.h"
#include "tests/testing.h"

enum { BLOCKS = 64 };

TEST(live_blocks_never_overlap_and_all_room_comes_back) {
    Heap heap = {0};
    Hole blocks[BLOCKS] = {0};
    uint64_t random = 1;
    for (int i = 0; i < 20000; i++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        Hole *block = &blocks[random >> 58];
        if (block->bytes > 0) assert_ok(heap_give(&heap, block->offset, block->bytes));
        block->bytes = 1 + (random >> 20) % 5000;
        block->offset = heap_take(&heap, block->bytes);
        assert_true(block->offset + block->bytes <= heap.peak);
        for (const Hole *other = blocks; other < blocks + BLOCKS; other++)
            assert_true(other == block || other->offset + other->bytes <= block->offset ||
                        block->offset + block->bytes <= other->offset);
    }
    assert_true(heap.peak < (size_t)BLOCKS * 5000);
    for (int i = 0; i < BLOCKS; i++) assert_ok(heap_give(&heap, blocks[i].offset, blocks[i].bytes));
    assert_int_equal(heap.top, 0);
    assert_int_equal(heap.hole_count, 0);
    heap_free(&heap);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(live_blocks_never_overlap_and_all_room_comes_back)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
