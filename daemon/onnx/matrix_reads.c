#include "daemon/onnx/matrix_reads.h"

#include "daemon/onnx/step.h"
#include "protocol/array.h"

typedef struct {
    const NetworkTensor *weight; // that it is
    bool is_transposed;
    bool is_activation; // it follows from the network's inputs
    bool is_output;
    size_t reader_count; // of its elements
    size_t reader;       // the last
} WireFacts;

typedef struct {
    const Blueprint *blueprint;
    WireFacts *wires;
    MatrixRead **reads;
    size_t *count;
} Search;

static bool is_op(const BlueprintNode *node, const char *op_type) {
    return strcmp(node->rule->op_type, op_type) == 0;
}

static int64_t integer_of_node(const BlueprintNode *node, const char *name) {
    return integer_of(&(Step){.node = node}, name);
}

static bool reads_elements(const BlueprintNode *node, size_t input) {
    return node->inputs[input] != NO_WIRE && !has_input(node->rule->unread, input);
}

static bool has_rank(const WireFacts *wire, int rank) {
    return wire->weight && wire->weight->type.shape.rank == rank;
}

static bool reads_activation(const Search *search, const BlueprintNode *node, size_t input_count) {
    for (size_t i = 0; i < input_count; i++)
        if (node->inputs[i] != NO_WIRE && search->wires[node->inputs[i]].is_activation) return true;
    return false;
}

static bool hands_on(const Search *search, const BlueprintNode *node) {
    return (is_op(node, "Identity") || is_op(node, "Transpose")) && node->outputs[0] != NO_WIRE &&
           search->wires[node->inputs[0]].weight && !search->wires[node->outputs[0]].is_output;
}

static bool transposes(const BlueprintNode *node) {
    const OnnxAttribute *order = attribute_of(&(Step){.node = node}, "perm");
    return is_op(node, "Transpose") && (!order || (order->count > 0 && order->ints[0] != 0 &&
                                                   order->ints[0] != -(int64_t)order->count));
}

static void follow_node(const Search *search, size_t position) {
    const BlueprintNode *node = &search->blueprint->nodes[position];
    WireFacts *wires = search->wires;
    for (size_t i = 0; i < node->input_count; i++) {
        if (!reads_elements(node, i)) continue;
        wires[node->inputs[i]].reader_count++;
        wires[node->inputs[i]].reader = position;
    }
    const bool is_activation = reads_activation(search, node, node->input_count);
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] != NO_WIRE) wires[node->outputs[i]].is_activation = is_activation;
    if (!hands_on(search, node)) return;
    const WireFacts *from = &wires[node->inputs[0]];
    wires[node->outputs[0]].weight = from->weight;
    wires[node->outputs[0]].is_transposed = from->is_transposed != transposes(node);
}

static void follow_wires(const Search *search) {
    const Blueprint *blueprint = search->blueprint;
    const Network *network = &blueprint->network;
    for (size_t i = 0; i < network->output_count; i++)
        search->wires[blueprint->outputs[i]].is_output = true;
    for (size_t i = 0; i < network->input_count; i++)
        search->wires[blueprint->inputs[i]].is_activation = true;
    for (size_t i = 0; i < network->weight_count; i++) {
        // One that is an output itself has no reader that could adapt it.
        WireFacts *wire = &search->wires[blueprint->inputs[network->input_count + i]];
        if (!wire->is_output) wire->weight = &network->tensors[i];
    }
    for (size_t i = 0; i < blueprint->node_count; i++) follow_node(search, i);
}

// NULL unless its result has just one, and that is this op.
static const BlueprintNode *only_reader(const Search *search, const BlueprintNode *node,
                                        const char *op_type) {
    if (node->outputs[0] == NO_WIRE) return NULL;
    const WireFacts *result = &search->wires[node->outputs[0]];
    const BlueprintNode *reader = &search->blueprint->nodes[result->reader];
    return result->reader_count == 1 && !result->is_output && is_op(reader, op_type) ? reader
                                                                                     : NULL;
}

static bool adds_bias(const Search *search, const BlueprintNode *add, size_t columns) {
    for (size_t i = 0; i < 2; i++) {
        const WireFacts *bias = &search->wires[add->inputs[i]];
        if (has_rank(bias, 1) && bias->weight->type.shape.dims[0] == columns) return true;
    }
    return false;
}

static size_t find_last_node(const Search *search, const BlueprintNode *product, size_t columns) {
    const BlueprintNode *add = only_reader(search, product, "Add");
    const BlueprintNode *last = add && adds_bias(search, add, columns) ? add : product;
    const BlueprintNode *reshape = only_reader(search, last, "Reshape");
    return (size_t)((reshape ? reshape : last) - search->blueprint->nodes);
}

static ReadKind kind_of(const Search *search, const BlueprintNode *node, size_t input) {
    if (is_op(node, "Gather") && input == 0 && integer_of_node(node, "axis") == 0)
        return READ_AS_TABLE;
    if (is_op(node, "Einsum") && reads_activation(search, node, node->input_count))
        return READ_AS_OPERAND;
    const bool is_product = is_op(node, "MatMul") || is_op(node, "Gemm");
    return is_product && input < 2 && reads_activation(search, node, 2) ? READ_AS_FACTOR
                                                                        : READ_OTHERWISE;
}

static Status add_read(const Search *search, size_t position, size_t input) {
    const BlueprintNode *node = &search->blueprint->nodes[position];
    const WireFacts *matrix = &search->wires[node->inputs[input]];
    MatrixRead read = {(size_t)(matrix->weight - search->blueprint->network.tensors),
                       position,
                       input,
                       kind_of(search, node, input),
                       matrix->is_transposed,
                       position};
    if (read.kind == READ_AS_FACTOR && integer_of_node(node, input == 0 ? "transA" : "transB"))
        read.is_transposed = !read.is_transposed;
    if (read.kind == READ_AS_FACTOR && input == 1)
        read.last_node =
            find_last_node(search, node, matrix->weight->type.shape.dims[!read.is_transposed]);
    return ARRAY_APPEND(*search->reads, *search->count, read);
}

static Status run(const Search *search) {
    follow_wires(search);
    for (size_t position = 0; position < search->blueprint->node_count; position++) {
        const BlueprintNode *node = &search->blueprint->nodes[position];
        for (size_t i = 0; i < node->input_count && !hands_on(search, node); i++)
            if (reads_elements(node, i) && has_rank(&search->wires[node->inputs[i]], 2))
                TRY(add_read(search, position, i));
    }
    return STATUS_OK;
}

Status list_matrix_reads(const Blueprint *blueprint, MatrixRead **reads, size_t *count) {
    const Search search = {blueprint, calloc(blueprint->wire_count + 1, sizeof(WireFacts)), reads,
                           count};
    const Status status = search.wires ? run(&search) : fail_out_of_host_memory();
    free(search.wires);
    return status;
}
