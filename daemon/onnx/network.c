#include "daemon/onnx/network.h"

#include "daemon/onnx/adaptation.h"
#include "daemon/onnx/model_operator.h"
#include "daemon/onnx/obstacles.h"
#include "daemon/onnx/origins.h"
#include "daemon/onnx/tensors.h"
#include "daemon/onnx/trial.h"

#include <stdlib.h>

void *blueprint_allocate(Blueprint *blueprint, size_t count, size_t size) {
    void *items = pool_allocate(&blueprint->pool, count * size);
    return items ? memset(items, 0, count * size) : NULL;
}

static Status adopt_attribute(Pool *pool, const OnnxRule *rule, OnnxAttribute *attribute) {
    const OnnxAttribute given = *attribute;
    *attribute = (OnnxAttribute){attribute_rule_find(rule, given.name)->name, given.kind,
                                 .count = given.count};
    const void *copy = NULL;
    if (given.kind == ONNX_STRING) {
        copy = attribute->string = pool_copy_text(pool, given.string, strlen(given.string));
    } else if (given.kind == ONNX_TENSOR) {
        const OnnxTensor *tensor = &given.tensor;
        copy = pool_copy(pool, tensor->data, shape_bytes(&tensor->shape, tensor->datatype));
        attribute->tensor = (OnnxTensor){"", tensor->datatype, "", tensor->shape, copy};
    } else if (given.kind == ONNX_INT || given.kind == ONNX_INTS) {
        copy = attribute->ints = pool_copy(pool, given.ints, given.count * sizeof *given.ints);
    } else {
        copy = attribute->floats = pool_copy(pool, given.floats, given.count * sizeof(float));
    }
    return copy ? STATUS_OK : fail_out_of_host_memory();
}

static Status add_node(Blueprint *blueprint, const WiredNode *wired) {
    Pool *pool = &blueprint->pool;
    const OnnxNode *node = wired->node;
    OnnxAttribute *attributes =
        pool_copy(pool, node->attributes, node->attribute_count * sizeof *attributes);
    const BlueprintNode copy = {wired->rule,
                                NULL,
                                pool_copy(pool, wired->inputs, node->input_count * sizeof(Wire)),
                                node->input_count,
                                pool_copy(pool, wired->outputs, node->output_count * sizeof(Wire)),
                                node->output_count,
                                attributes,
                                node->attribute_count};
    if (!copy.inputs || !copy.outputs || !attributes) return fail_out_of_host_memory();
    for (size_t i = 0; i < node->attribute_count; i++)
        TRY(adopt_attribute(pool, wired->rule, &attributes[i]));
    blueprint->nodes[blueprint->node_count++] = copy;
    return STATUS_OK;
}

static Status fill(Blueprint *blueprint, const OnnxFile *file, const Wiring *wiring) {
    TRY(check_for_obstacles(file, wiring));
    TRY(collect_tensors(blueprint, file, wiring));
    blueprint->opset = file->opset;
    blueprint->wire_count = wiring->wire_count;
    blueprint->network.output_count = file->output_count;
    blueprint->outputs =
        pool_copy(&blueprint->pool, wiring->outputs, file->output_count * sizeof(Wire));
    blueprint->nodes = blueprint_allocate(blueprint, wiring->node_count, sizeof(BlueprintNode));
    if (!blueprint->outputs || !blueprint->nodes) return fail_out_of_host_memory();
    for (size_t i = 0; i < wiring->node_count; i++)
        if (wiring->nodes[i].rule->translate) TRY(add_node(blueprint, &wiring->nodes[i]));
    TRY(describe_nodes(blueprint, wiring));
    return try_network(blueprint, file, wiring);
}

Status network_create(const OnnxFile *file, Precision precision, Network **network) {
    *network = NULL;
    Blueprint *blueprint = calloc(1, sizeof *blueprint);
    if (!blueprint) return fail_out_of_host_memory();
    *blueprint = (Blueprint){{.precision = precision, .op = &blueprint->op}, model_operator, 1};
    Wiring wiring;
    Status status = wiring_create(file, &wiring);
    if (status == STATUS_OK) status = fill(blueprint, file, &wiring);
    wiring_free(&wiring);
    blueprint->network.bytes = sizeof *blueprint + blueprint->pool.bytes;
    if (status == STATUS_OK)
        *network = &blueprint->network;
    else
        network_release(&blueprint->network);
    return status;
}

Network *network_retain(Network *network) {
    if (network) __atomic_fetch_add(&((Blueprint *)network)->references, 1, __ATOMIC_RELAXED);
    return network;
}

void network_release(Network *network) {
    while (network) {
        Blueprint *blueprint = (Blueprint *)network;
        if (__atomic_sub_fetch(&blueprint->references, 1, __ATOMIC_ACQ_REL) > 0) return;
        network = network->adaptation ? network->adaptation->base : NULL;
        pool_free(&blueprint->pool);
        free(blueprint);
    }
}
