#include "daemon/runtime/layout.h"

#include "daemon/runtime/heap.h"

#include <stdlib.h>

// Up to this size, a kernel writing to host memory beats a copy afterwards. That is for floats
// only: integer results may be counted with atomics, which are slow across the bus.
enum { LARGEST_DIRECT_OUTPUT = 16 << 10 };

#define FOR_EVER UINT32_MAX

typedef struct {
    ValueId root;      // the value whose memory it is, which alone has the rest
    uint32_t last_use; // a node's position
    bool is_read;
    bool is_gradient;
    bool is_placed;
    BlockId block; // while it is in the arena
} Life;

typedef struct {
    Layout *layout;
    const Graph *graph;
    const Backend *backend;
    Life *lives; // by value
    Heap heap;
    size_t aside;          // the position of the latest node that runs aside
    BlockId aside_scratch; // which it keeps until its join
} Placer;

static Life *root_life(const Placer *placer, ValueId id) {
    return &placer->lives[placer->lives[id].root];
}

static bool takes_memory(const Placer *placer, ValueId id) {
    return type_is_present(graph_type(placer->graph, id));
}

static void note_node(const Placer *placer, const Node *node, uint32_t position) {
    if (node_is_view(placer->graph, node)) {
        placer->lives[node->outputs[0]].root = placer->lives[node->inputs[0]].root;
        return;
    }
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] == NO_VALUE) continue;
        root_life(placer, node->inputs[i])->last_use = position;
        root_life(placer, node->inputs[i])->is_read = true;
    }
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] != NO_VALUE) placer->lives[node->outputs[i]].last_use = position;
}

// NOLINTBEGIN(clang-analyzer-security.ArrayBound): every value has a life and a location
// Only a matmul is known to use none of the lane's own memory, which a branch may not.
static bool may_run_aside(const Placer *placer, const Node *node) {
    enum { MOST_RESULTS = 1 << 20 };
    return node_is(node, "matmul") && placer->lives[node->outputs[0]].is_gradient &&
           !placer->lives[node->outputs[0]].is_read &&
           shape_count(&graph_type(placer->graph, node->outputs[0])->shape) <= MOST_RESULTS;
}

// Each is joined before the next begins. Its inputs live until then.
static void choose_nodes_aside(const Placer *placer) {
    enum { MOST_BESIDE = 4 };
    const Graph *graph = placer->graph;
    uint32_t *join = NULL;
    const Node *aside = NULL;
    int beside = 0;
    for (uint32_t position = 0; position < graph->node_count; position++) {
        const Node *node = &graph->nodes[position];
        if (node_is_view(graph, node)) continue;
        if (may_run_aside(placer, node)) {
            aside = node;
            join = &placer->layout->joins[position];
            beside = 0;
        } else if (aside && beside++ < MOST_BESIDE) {
            *join = position;
            for (size_t i = 0; i < aside->input_count; i++) {
                Life *life = root_life(placer, aside->inputs[i]);
                if (life->last_use < position) life->last_use = position;
            }
        }
    }
}

static void place(const Placer *placer, ValueId root, Location location) {
    placer->layout->locations[root] = location;
    placer->lives[root].is_placed = true;
}

// Fused kernels take their numbers as arguments, so often no literal has to be copied.
static Status place_given(Placer *placer) {
    const Graph *graph = placer->graph;
    size_t *literal_bytes = &placer->layout->literal_bytes;
    for (ValueId id = 0; id < graph->value_count; id++) {
        const Value *value = &graph->values[id];
        const Life *life = &placer->lives[id];
        if (value->kind == VALUE_INPUT)
            place(placer, id, (Location){FIRST_INPUT_BASE + value->index});
        if (value->kind != VALUE_LITERAL) continue;
        const bool is_used = life->is_read || life->last_use == FOR_EVER;
        place(placer, id, (Location){BASE_ARENA, is_used ? *literal_bytes : NOWHERE});
        if (is_used) *literal_bytes += packed_bytes(type_bytes(&value->type));
    }
    BlockId block = 0;
    return *literal_bytes > 0 ? heap_take(&placer->heap, *literal_bytes, &block) : STATUS_OK;
}

static Location place_in_buffer(const Placer *placer, ValueId root) {
    Layout *layout = placer->layout;
    const Location location = {layout->first_buffer_base + layout->buffer_count};
    layout->buffer_sizes[layout->buffer_count++] = type_bytes(graph_type(placer->graph, root));
    if (!placer->lives[root].is_placed) place(placer, root, location);
    return location;
}

// NOLINTEND(clang-analyzer-security.ArrayBound)

static Location place_for_reply(const Placer *placer, ValueId root) {
    Layout *layout = placer->layout;
    const ValueType *type = graph_type(placer->graph, root);
    const Life *life = &placer->lives[root];
    const size_t bytes = packed_bytes(type_bytes(type));
    if (bytes > STAGED_OUTPUT_BYTES - layout->staging_bytes) {
        const bool has_buffer =
            life->is_placed && layout->locations[root].base >= layout->first_buffer_base;
        return has_buffer ? layout->locations[root] : place_in_buffer(placer, root);
    }
    const Location location = {BASE_STAGING, layout->staging_bytes};
    layout->staging_bytes += bytes;
    // A later kernel would have to cross the bus for one that is read.
    if (!life->is_placed && !life->is_read && datatype_is_float(type->datatype) &&
        bytes <= LARGEST_DIRECT_OUTPUT)
        place(placer, root, location);
    return location;
}

// Tensors come first, so that a large one that is also returned needs one buffer.
static void place_outputs(const Placer *placer, const Output *outputs, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!takes_memory(placer, outputs[i].value)) continue;
        const ValueId root = placer->lives[outputs[i].value].root;
        if (outputs[i].keeping == KEPT_AS_TENSOR)
            placer->layout->outputs[i] = place_in_buffer(placer, root);
    }
    for (size_t i = 0; i < count; i++)
        if (outputs[i].keeping == KEPT_FOR_REPLY && takes_memory(placer, outputs[i].value))
            placer->layout->outputs[i] =
                place_for_reply(placer, placer->lives[outputs[i].value].root);
}

static void give_back_ended(Placer *placer, const ValueId *values, size_t count, size_t position) {
    for (size_t i = 0; i < count; i++) {
        Life *life = values[i] == NO_VALUE ? NULL : root_life(placer, values[i]);
        if (!life || !life->block || life->last_use != position) continue;
        heap_give(&placer->heap, life->block);
        life->block = 0;
    }
}

static void end_node_aside(Placer *placer, size_t position) {
    const Node *node = &placer->graph->nodes[placer->aside];
    give_back_ended(placer, node->inputs, node->input_count, position);
    if (placer->aside_scratch) heap_give(&placer->heap, placer->aside_scratch);
    placer->aside_scratch = 0;
}

static Status place_node(Placer *placer, size_t position) {
    const Graph *graph = placer->graph;
    const Node *node = &graph->nodes[position];
    const uint32_t *joins = placer->layout->joins;
    Heap *heap = &placer->heap;
    if (node_is_view(graph, node)) return STATUS_OK;
    for (const ValueId *id = node->outputs; id < node->outputs + node->output_count; id++) {
        if (!takes_memory(placer, *id) || placer->lives[*id].is_placed) continue;
        BlockId *block = &placer->lives[*id].block;
        TRY(heap_take(heap, type_bytes(graph_type(graph, *id)), block));
        place(placer, *id, (Location){BASE_ARENA, heap_offset(heap, *block)});
    }
    size_t scratch_bytes = 0;
    if (node->op->prepare) TRY(node->op->prepare(graph, node, placer->backend, &scratch_bytes));
    if (scratch_bytes > 0) {
        BlockId scratch = 0;
        TRY(heap_take(heap, scratch_bytes, &scratch));
        placer->layout->scratch_offsets[position] = heap_offset(heap, scratch);
        if (joins[position] > 0)
            placer->aside_scratch = scratch;
        else
            heap_give(heap, scratch);
    }
    if (joins[position] > 0) placer->aside = position;
    if (position > 0 && joins[placer->aside] == position) end_node_aside(placer, position);
    give_back_ended(placer, node->inputs, node->input_count, position);
    give_back_ended(placer, node->outputs, node->output_count, position);
    return STATUS_OK;
}

static Status place_all(Placer *placer, const Output *outputs, size_t output_count) {
    const Graph *graph = placer->graph;
    Layout *layout = placer->layout;
    if (!placer->lives || !layout->locations || !layout->scratch_offsets || !layout->joins ||
        !layout->outputs || !layout->buffer_sizes)
        return fail_out_of_host_memory();
    for (ValueId id = 0; id < graph->value_count; id++) placer->lives[id].root = id;
    for (uint32_t i = 0; i < graph->node_count; i++) note_node(placer, &graph->nodes[i], i);
    for (size_t i = 0; i < output_count; i++) {
        root_life(placer, outputs[i].value)->last_use = FOR_EVER;
        root_life(placer, outputs[i].value)->is_gradient |= outputs[i].keeping == KEPT_FOR_UPDATE;
    }
    if (placer->backend->branch) choose_nodes_aside(placer);
    TRY(place_given(placer));
    place_outputs(placer, outputs, output_count);
    for (size_t i = 0; i < graph->node_count; i++)
        TRY(status_at(place_node(placer, i), graph->nodes[i].origin));
    // NOLINTBEGIN(clang-analyzer-security.ArrayBound): no call above adds a value
    for (size_t i = 0; i < graph->value_count; i++)
        layout->locations[i] = layout->locations[placer->lives[i].root];
    // NOLINTEND(clang-analyzer-security.ArrayBound)
    for (size_t i = 0; i < output_count; i++)
        if (outputs[i].keeping == KEPT_FOR_UPDATE)
            layout->outputs[i] = layout->locations[outputs[i].value];
    layout->arena_bytes = placer->heap.peak;
    return STATUS_OK;
}

Status layout_create(Layout *layout, const Graph *graph, const Output *outputs, size_t output_count,
                     const Backend *backend) {
    *layout = (Layout){.locations = calloc(graph->value_count + 1, sizeof(Location)),
                       .scratch_offsets = calloc(graph->node_count + 1, sizeof(size_t)),
                       .joins = calloc(graph->node_count + 1, sizeof(uint32_t)),
                       .outputs = calloc(output_count + 1, sizeof(Location)),
                       .buffer_sizes = calloc(output_count + 1, sizeof(size_t)),
                       .first_buffer_base = FIRST_INPUT_BASE + graph->input_count};
    Placer placer = {layout, graph, backend, calloc(graph->value_count + 1, sizeof(Life))};
    const Status status = place_all(&placer, outputs, output_count);
    free(placer.lives);
    heap_free(&placer.heap);
    return status;
}

void layout_free(Layout *layout) {
    free(layout->locations);
    free(layout->scratch_offsets);
    free(layout->joins);
    free(layout->outputs);
    free(layout->buffer_sizes);
    *layout = (Layout){0};
}
