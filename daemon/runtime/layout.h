// Gives each value of a graph its place in the memory that a run will be given.
//
// Intermediates share one arena, in which each keeps its place only until its last use. A view lies
// where its input does. A small output goes to the lane's staging, so that a small request
// allocates nothing; any other has a buffer, which outlives the run.
//
// Nothing waits for a weight's gradient but the update, and a small product leaves most of a GPU
// idle. So such a node runs *aside*, beside the next few, and keeps its memory until they end.
#pragma once

#include "daemon/graph/operator.h"

// A run's bases are these, then one for each input, and then one for each buffer.
enum { BASE_ARENA, BASE_STAGING, FIRST_INPUT_BASE };

// The offset of a literal that nothing reads.
#define NOWHERE SIZE_MAX

enum { STAGED_OUTPUT_BYTES = LANE_STAGING_BYTES / 4, PACKED_ALIGNMENT = 16 };

typedef enum {
    KEPT_FOR_REPLY,
    KEPT_AS_TENSOR,  // its buffer becomes a resident tensor's
    KEPT_FOR_UPDATE, // a gradient, which is read before the arena is given back
} Keeping;

// A value that has to outlast the nodes.
typedef struct {
    ValueId value;
    Keeping keeping;
} Output;

typedef struct {
    Location *locations;     // by value
    size_t *scratch_offsets; // by node, in the arena
    uint32_t *joins;         // by node: the last that it runs beside, or 0 unless it runs aside
    // By output. Where that is not its value's location, a run ends by copying it there.
    Location *outputs;
    size_t *buffer_sizes;
    size_t buffer_count;
    size_t first_buffer_base;
    size_t literal_bytes; // they begin the arena
    size_t arena_bytes;
    size_t staging_bytes;
} Layout;

// The graph's values have concrete types. Free the layout whatever the result.
Status layout_create(Layout *layout, const Graph *graph, const Output *outputs, size_t output_count,
                     const Backend *backend);
void layout_free(Layout *layout);

// What it takes of a staging area, or of the literals' part of the arena.
static inline size_t packed_bytes(size_t bytes) {
    return round_up(max_size(bytes, 1), PACKED_ALIGNMENT);
}
