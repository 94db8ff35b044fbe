#include "daemon/onnx/adaptation.h"

#include "daemon/onnx/matrix_reads.h"
#include "protocol/array.h"

static int compare_targets(const void *left, const void *right) {
    const size_t a = ((const AdapterTarget *)left)->weight;
    const size_t b = ((const AdapterTarget *)right)->weight;
    return (a > b) - (a < b);
}

// A matrix's first product says which of its sides are the inputs.
static Status add_targets(Adaptation *adaptation, const MatrixRead *reads, size_t count,
                          bool *is_listed) {
    if (!is_listed) return fail_out_of_host_memory();
    for (const MatrixRead *read = reads; read < reads + count; read++) {
        const bool is_factor = read->kind == READ_AS_FACTOR;
        if (is_listed[read->weight] || (!is_factor && read->kind != READ_AS_OPERAND)) continue;
        is_listed[read->weight] = true;
        const AdapterTarget target = {read->weight,
                                      is_factor && (read->input == 1) != read->is_transposed};
        TRY(ARRAY_APPEND(adaptation->targets, adaptation->target_count, target));
    }
    if (adaptation->targets)
        qsort(adaptation->targets, adaptation->target_count, sizeof(AdapterTarget),
              compare_targets);
    return STATUS_OK;
}

Status adaptation_find_targets(Adaptation *adaptation) {
    MatrixRead *reads = NULL;
    size_t count = 0;
    bool *is_listed = calloc(adaptation->base->weight_count + 1, sizeof *is_listed);
    Status status = list_matrix_reads((const Blueprint *)adaptation->base, &reads, &count);
    if (status == STATUS_OK) status = add_targets(adaptation, reads, count, is_listed);
    free(is_listed);
    free(reads);
    return status;
}

bool adaptation_equal(const Adaptation *a, const Adaptation *b) {
    bool is_same = a->base == b->base && a->rank == b->rank && a->alpha == b->alpha &&
                   a->target_count == b->target_count;
    for (size_t i = 0; is_same && i < a->target_count; i++)
        is_same = a->targets[i].weight == b->targets[i].weight;
    return is_same;
}

static const char *suffixed(Pool *pool, const char *name, const char *suffix) {
    char *joined = pool_allocate(pool, strlen(name) + strlen(suffix) + 1);
    if (joined) stpcpy(stpcpy(joined, name), suffix);
    return joined;
}

static Status describe_factor(Pool *pool, const NetworkTensor *matrix, const char *suffix,
                              Shape shape, NetworkTensor *factor) {
    *factor = (NetworkTensor){suffixed(pool, matrix->name, suffix),
                              {matrix->type.datatype, shape},
                              .alias = suffixed(pool, parameter_name(matrix), suffix)};
    return factor->name && factor->alias ? STATUS_OK : fail_out_of_host_memory();
}

static Status add_tensors(Blueprint *blueprint, const Blueprint *base) {
    Network *network = &blueprint->network;
    const Adaptation *adaptation = network->adaptation;
    const size_t own = network->weight_count = 2 * adaptation->target_count;
    const size_t first = network->input_count;
    network->tensor_count += own;
    NetworkTensor *tensors = blueprint_allocate(blueprint, network->tensor_count, sizeof *tensors);
    Wire *wires = blueprint_allocate(blueprint, first + network->tensor_count, sizeof *wires);
    if (!tensors || !wires) return fail_out_of_host_memory();
    network->tensors = tensors;
    blueprint->inputs = wires;
    memcpy(tensors + own, base->network.tensors, base->network.tensor_count * sizeof *tensors);
    memcpy(wires, base->inputs, first * sizeof *wires);
    memcpy(wires + first + own, base->inputs + first, base->network.tensor_count * sizeof *wires);
    for (size_t i = 0; i < own; i++) wires[first + i] = (Wire)blueprint->wire_count++;
    for (size_t i = 0; i < adaptation->target_count; i++) {
        const NetworkTensor *matrix = adaptation_matrix(adaptation, i);
        const bool is_turned = adaptation->targets[i].is_turned;
        const Shape a = {2, {adaptation->rank, matrix->type.shape.dims[!is_turned]}};
        const Shape b = {2, {matrix->type.shape.dims[is_turned], adaptation->rank}};
        TRY(describe_factor(&blueprint->pool, matrix, "/A", a, &tensors[2 * i]));
        TRY(describe_factor(&blueprint->pool, matrix, "/B", b, &tensors[2 * i + 1]));
    }
    return STATUS_OK;
}

static int compare_corrections(const void *left, const void *right) {
    const MatrixRead *a = ((const Correction *)left)->read;
    const MatrixRead *b = ((const Correction *)right)->read;
    if (a->last_node != b->last_node) return a->last_node < b->last_node ? -1 : 1;
    return (a > b) - (a < b);
}

static Status add_corrections(Blueprint *blueprint, const MatrixRead *all, size_t count) {
    const Adaptation *adaptation = blueprint->network.adaptation;
    const MatrixRead *reads = pool_copy(&blueprint->pool, all, count * sizeof *all);
    Correction *corrections = blueprint_allocate(blueprint, count, sizeof *corrections);
    if (!reads || !corrections) return fail_out_of_host_memory();
    for (const MatrixRead *read = reads; read < reads + count; read++) {
        const AdapterTarget *target =
            bsearch(&(AdapterTarget){read->weight}, adaptation->targets, adaptation->target_count,
                    sizeof *target, compare_targets);
        if (target)
            corrections[blueprint->correction_count++] =
                (Correction){read, (size_t)(target - adaptation->targets)};
    }
    qsort(corrections, blueprint->correction_count, sizeof *corrections, compare_corrections);
    blueprint->corrections = corrections;
    return STATUS_OK;
}

static Status fill(Blueprint *blueprint, const Adaptation *given) {
    const Blueprint *base = (const Blueprint *)given->base;
    Adaptation *adaptation = pool_copy(&blueprint->pool, given, sizeof *given);
    if (!adaptation) return fail_out_of_host_memory();
    blueprint->network.adaptation = adaptation;
    network_retain(adaptation->base);
    adaptation->targets =
        pool_copy(&blueprint->pool, given->targets, given->target_count * sizeof(AdapterTarget));
    if (!adaptation->targets) return fail_out_of_host_memory();
    TRY(add_tensors(blueprint, base));
    MatrixRead *reads = NULL;
    size_t count = 0;
    Status status = list_matrix_reads(base, &reads, &count);
    if (status == STATUS_OK) status = add_corrections(blueprint, reads, count);
    free(reads);
    return status;
}

Status network_adapt(const Adaptation *adaptation, Network **network) {
    const Blueprint *base = (const Blueprint *)adaptation->base;
    *network = NULL;
    Blueprint *blueprint = malloc(sizeof *blueprint);
    if (!blueprint) return fail_out_of_host_memory();
    *blueprint = (Blueprint){base->network,
                             base->op,
                             1,
                             .opset = base->opset,
                             .wire_count = base->wire_count,
                             .nodes = base->nodes,
                             .node_count = base->node_count,
                             .literals = base->literals,
                             .literal_count = base->literal_count,
                             .outputs = base->outputs,
                             .output_dims = base->output_dims};
    blueprint->network.op = &blueprint->op;
    const Status status = fill(blueprint, adaptation);
    blueprint->network.bytes = sizeof *blueprint + blueprint->pool.bytes;
    if (status == STATUS_OK)
        *network = &blueprint->network;
    else
        network_release(&blueprint->network);
    return status;
}
