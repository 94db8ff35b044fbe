#include "daemon/engine/heap.h"

#include "kernels/backend.h"

#include <stdlib.h>
#include <string.h>

static size_t block_bytes(size_t bytes) {
    return round_up(max_size(bytes, 1), DEVICE_ALIGNMENT);
}

static void remove_hole(Heap *heap, Hole *hole) {
    heap->hole_count--;
    memmove(hole, hole + 1, (size_t)(heap->holes + heap->hole_count - hole) * sizeof *hole);
}

size_t heap_take(Heap *heap, size_t bytes) {
    bytes = block_bytes(bytes);
    Hole *best = NULL;
    for (size_t i = 0; i < heap->hole_count; i++)
        if (heap->holes[i].bytes >= bytes && (!best || heap->holes[i].bytes < best->bytes))
            best = &heap->holes[i];
    const size_t offset = best ? best->offset : heap->top;
    if (!best) {
        // Far beyond any memory, but it must not wrap.
        heap->top = min_size(heap->top + bytes, SIZE_MAX / 2);
        heap->peak = max_size(heap->peak, heap->top);
    } else if (best->bytes == bytes) {
        remove_hole(heap, best);
    } else {
        *best = (Hole){offset + bytes, best->bytes - bytes};
    }
    return offset;
}

static Status insert_hole(Heap *heap, size_t position, Hole hole) {
    if (heap->hole_count == heap->hole_capacity) {
        Hole *holes = reallocarray(heap->holes, 2 * heap->hole_capacity + 8, sizeof *holes);
        if (!holes) return fail_out_of_host_memory();
        heap->holes = holes;
        heap->hole_capacity = 2 * heap->hole_capacity + 8;
    }
    memmove(heap->holes + position + 1, heap->holes + position,
            (heap->hole_count++ - position) * sizeof hole);
    heap->holes[position] = hole;
    return STATUS_OK;
}

Status heap_give(Heap *heap, size_t offset, size_t bytes) {
    Hole freed = {offset, block_bytes(bytes)};
    size_t next = heap->hole_count;
    while (next > 0 && heap->holes[next - 1].offset > offset) next--;
    if (next < heap->hole_count && heap->holes[next].offset == offset + freed.bytes) {
        freed.bytes += heap->holes[next].bytes;
        remove_hole(heap, &heap->holes[next]);
    }
    if (next > 0 && heap->holes[next - 1].offset + heap->holes[next - 1].bytes == offset) {
        next--;
        freed = (Hole){heap->holes[next].offset, heap->holes[next].bytes + freed.bytes};
        remove_hole(heap, &heap->holes[next]);
    }
    if (freed.offset + freed.bytes != heap->top) return insert_hole(heap, next, freed);
    heap->top = freed.offset;
    return STATUS_OK;
}

void heap_free(Heap *heap) {
    free(heap->holes);
}
