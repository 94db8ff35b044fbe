#include "daemon/runtime/heap.h"

#include "kernels/backend.h"
#include "protocol/array.h"

enum { HOLES_TRIED = 16 };

// Far beyond any memory, but the top must not wrap.
#define HIGHEST_TOP ((size_t)1 << 60)

struct Block {
    size_t offset;
    size_t bytes;
    bool is_hole;
    BlockId below; // its neighbours in memory
    BlockId above;
    BlockId previous; // and among the holes of its class
    BlockId next;
};

static Block *block_at(const Heap *heap, BlockId id) {
    return &heap->blocks[id - 1];
}

static int class_of(size_t bytes) {
    return SIZE_CLASSES - 1 - __builtin_clzl(bytes);
}

static void add_hole(Heap *heap, BlockId id) {
    Block *hole = block_at(heap, id);
    BlockId *first = &heap->holes[class_of(hole->bytes)];
    hole->is_hole = true;
    hole->previous = 0;
    hole->next = *first;
    if (*first) block_at(heap, *first)->previous = id;
    *first = id;
}

static void remove_hole(Heap *heap, BlockId id) {
    Block *hole = block_at(heap, id);
    hole->is_hole = false;
    if (hole->next) block_at(heap, hole->next)->previous = hole->previous;
    if (hole->previous)
        block_at(heap, hole->previous)->next = hole->next;
    else
        heap->holes[class_of(hole->bytes)] = hole->next;
}

// The best fit among the latest few holes of the first class that has any fit.
static BlockId find_hole(const Heap *heap, size_t bytes) {
    BlockId best = 0;
    const int last_class = class_of(max_size(heap->top, 1));
    for (int size_class = class_of(bytes); !best && size_class <= last_class; size_class++) {
        BlockId id = heap->holes[size_class];
        for (int tried = 0; id && tried < HOLES_TRIED; tried++, id = block_at(heap, id)->next) {
            const size_t room = block_at(heap, id)->bytes;
            if (room >= bytes && (!best || room < block_at(heap, best)->bytes)) best = id;
        }
    }
    return best;
}

static Status insert_above(Heap *heap, BlockId below, size_t offset, size_t bytes, BlockId *id) {
    const BlockId above = below ? block_at(heap, below)->above : 0;
    const Block block = {offset, bytes, .below = below, .above = above};
    TRY(ARRAY_APPEND(heap->blocks, heap->block_count, block));
    *id = (BlockId)heap->block_count;
    if (below) block_at(heap, below)->above = *id;
    *(above ? &block_at(heap, above)->below : &heap->last) = *id;
    return STATUS_OK;
}

Status heap_take(Heap *heap, size_t bytes, BlockId *block) {
    bytes = round_up(max_size(bytes, 1), DEVICE_ALIGNMENT);
    *block = find_hole(heap, bytes);
    if (!*block) {
        if (bytes > HIGHEST_TOP - heap->top)
            return fail(STATUS_OUT_OF_MEMORY, "the values need over 2^60 bytes at once");
        heap->top += bytes;
        heap->peak = max_size(heap->peak, heap->top);
        return insert_above(heap, heap->last, heap->top - bytes, bytes, block);
    }
    remove_hole(heap, *block);
    const Block whole = *block_at(heap, *block);
    if (whole.bytes == bytes) return STATUS_OK;
    block_at(heap, *block)->bytes = bytes;
    BlockId rest = 0;
    TRY(insert_above(heap, *block, whole.offset + bytes, whole.bytes - bytes, &rest));
    add_hole(heap, rest);
    return STATUS_OK;
}

size_t heap_offset(const Heap *heap, BlockId block) {
    return block_at(heap, block)->offset;
}

static void unlink_block(Heap *heap, const Block *block) {
    if (block->below) block_at(heap, block->below)->above = block->above;
    *(block->above ? &block_at(heap, block->above)->below : &heap->last) = block->below;
}

static void absorb_if_hole(Heap *heap, Block *block, BlockId neighbour) {
    if (!neighbour || !block_at(heap, neighbour)->is_hole) return;
    const Block *hole = block_at(heap, neighbour);
    remove_hole(heap, neighbour);
    unlink_block(heap, hole);
    block->offset = min_size(block->offset, hole->offset);
    block->bytes += hole->bytes;
}

void heap_give(Heap *heap, BlockId block) {
    Block *freed = block_at(heap, block);
    absorb_if_hole(heap, freed, freed->below);
    absorb_if_hole(heap, freed, freed->above);
    if (freed->above) {
        add_hole(heap, block);
    } else {
        heap->top = freed->offset;
        unlink_block(heap, freed);
    }
}

void heap_free(Heap *heap) {
    free(heap->blocks);
}
