#include "kernels/cpu/fusion.h"

#include "kernels/cpu/vectors.h"

enum { TILE_ELEMENTS = 1024, FOR_EVER = MAX_INSTRUCTIONS };

static void find_last_uses(const Fusion *fusion, size_t *last_uses) {
    for (size_t i = 0; i < fusion->instruction_count; i++) {
        const Instruction *instruction = &fusion->instructions[i];
        last_uses[i] = i;
        for (int k = 0; k < instruction->argument_count; k++)
            last_uses[instruction->arguments[k]] = i;
    }
    for (size_t i = 0; i < fusion->output_count; i++)
        last_uses[fusion->outputs[i].source] = FOR_EVER;
}

// A scalar is computed once for all of a task's tiles, so it shares its slot with nothing.
static size_t assign_slots(const Fusion *fusion, uint8_t *slots) {
    size_t last_uses[MAX_INSTRUCTIONS] = {0};
    size_t busy_until[MAX_INSTRUCTIONS + 1] = {FOR_EVER};
    size_t count = 1;
    find_last_uses(fusion, last_uses);
    for (size_t i = 0; i < fusion->instruction_count; i++) {
        const bool is_scalar = fusion->instructions[i].extent == EXTENT_SCALAR;
        size_t slot = is_scalar ? count : 1;
        while (slot < count && busy_until[slot] >= i) slot++;
        count = max_size(count, slot + 1);
        busy_until[slot] = is_scalar ? FOR_EVER : last_uses[i];
        slots[i] = (uint8_t)slot;
    }
    return count;
}

// Each task has a double for each column of such a sum.
static size_t most_tasks(const Fusion *fusion) {
    for (size_t i = 0; i < fusion->output_count; i++)
        if (fusion->outputs[i].is_sum && access_extent(fusion->outputs[i].access) == EXTENT_ELEMENT)
            return min_size(MAX_TASKS, fusion_rows(fusion) / 64 + 1);
    return MAX_TASKS;
}

static void lay_out(Tiling *tiling, const Backend *backend, const Fusion *fusion) {
    const size_t rows = fusion_rows(fusion);
    tiling->width = fusion->holds_rows ? fusion->columns : min_size(fusion->columns, TILE_ELEMENTS);
    tiling->height = max_size(min_size(rows, TILE_ELEMENTS / fusion->columns), 1);
    tiling->across = divide_up(fusion->columns, tiling->width);
    const size_t elements = tiling->height * tiling->width;
    tiling->split = split_work(divide_up(rows, tiling->height) * tiling->across,
                               divide_up(TASK_ELEMENTS, elements), most_tasks(fusion));
    tiling->parts = (SumParts){tiling->split.tasks, tiling->split.tasks, tiling->across};

    tiling->slot_elements = round_up(elements, VECTOR);
    tiling->first_workspace = fusion_parts_offset(fusion, fusion->output_count, tiling->parts);
    tiling->workspace_bytes = assign_slots(fusion, tiling->slots) * tiling->slot_elements *
                              datatype_size(fusion->precision);
    tiling->workspace_count = min_size(backend->processors, tiling->split.tasks);
}

size_t cpu_fusion_scratch(const Backend *backend, const Fusion *fusion) {
    Tiling tiling;
    lay_out(&tiling, backend, fusion);
    return tiling.first_workspace + tiling.workspace_count * tiling.workspace_bytes;
}

static void finish_sums(Lane *lane, const FusionCall *call, SumParts parts) {
    const Fusion *fusion = call->fusion;
    for (size_t i = 0; i < fusion->output_count; i++) {
        const FusionOutput *output = &fusion->outputs[i];
        if (!output->is_sum) continue;
        const Tensor from = {(char *)call->scratch + fusion_parts_offset(fusion, i, parts),
                             DATATYPE_FP64};
        const Tensor to = {call->outputs[i], output->datatype};
        lane->backend->sum_axis(lane, &from, fusion_parts_axis(fusion, i, parts), &to,
                                output->divisor);
    }
}

void cpu_fusion(Lane *lane, const FusionCall *call) {
    Tiling tiling;
    lay_out(&tiling, lane->backend, call->fusion);
    CPU_PASS(FusionLoop, cpu_fusion_loop, lane, call->fusion->precision)(lane, call, &tiling);
    finish_sums(lane, call, tiling.parts);
}
