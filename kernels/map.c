#include "kernels/backend.h"

enum { MAX_OPERANDS = MAX_MAP_INPUTS + MAX_MAP_OUTPUTS };

Operand map_operand(const Tensor *tensor, const Shape *shape) {
    Operand operand = {.data = tensor->data, .datatype = tensor->datatype, .constant = 1};
    size_t stride = 1;
    for (int own = tensor->shape.rank - 1, i = shape->rank - 1; own >= 0 && i >= 0; own--, i--) {
        operand.strides[i] = tensor->shape.dims[own] == 1 ? 0 : stride;
        stride *= tensor->shape.dims[own];
    }
    return operand;
}

static int operands_with_data(Map *map, Operand **operands) {
    int count = 0;
    for (int i = 0; i < map->formula->input_count; i++)
        if (map->inputs[i].data) operands[count++] = &map->inputs[i];
    for (int i = 0; i < map->formula->output_count; i++)
        if (map->outputs[i].data) operands[count++] = &map->outputs[i];
    return count;
}

static void merge_dimensions(Shape *shape, Operand *const *operands, int count) {
    const size_t elements = shape_count(shape);
    if (elements <= 1) {
        *shape = shape_vector(elements);
        for (int k = 0; k < count; k++) operands[k]->strides[0] = 1;
        return;
    }
    Shape merged = {0};
    for (int i = 0; i < shape->rank; i++) {
        const size_t length = shape->dims[i];
        if (length == 1) continue;
        bool continues = merged.rank > 0;
        for (int k = 0; continues && k < count; k++)
            continues = operands[k]->strides[merged.rank - 1] == operands[k]->strides[i] * length;
        if (!continues) merged.dims[merged.rank++] = 1;
        merged.dims[merged.rank - 1] *= length;
        for (int k = 0; k < count; k++)
            operands[k]->strides[merged.rank - 1] = operands[k]->strides[i];
    }
    *shape = merged;
}

void map_launch(Lane *lane, Map *map) {
    Operand *operands[MAX_OPERANDS];
    merge_dimensions(&map->shape, operands, operands_with_data(map, operands));
    lane->backend->map(lane, map);
}

void elementwise_launch(Lane *lane, Elementwise *work) {
    if (shape_count(&work->shape) == 0) return;
    Operand *const operands[] = {&work->output, &work->inputs[0], &work->inputs[1],
                                 &work->inputs[2]};
    merge_dimensions(&work->shape, operands, COUNT_OF(operands));
    lane->backend->elementwise(lane, work);
}
