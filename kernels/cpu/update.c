// The passes of an optimizer step: the norm, the check, and the update itself.
#include "kernels/cpu/cpu.h"
#include "kernels/math/gradient_check.h"

typedef struct {
    Lane *lane;
    const Update *update;
    Split split;
    double factor;    // for the check
    Squares *squares; // one for each chunk; NULL if no norm is wanted
} Inspection;

ChunkRange cpu_chunk_range(const Update *update, size_t chunk) {
    const size_t index = tensor_of_chunk(update->tensors, update->tensor_count, chunk);
    const UpdateTensor *tensor = &update->tensors[index];
    const size_t start = (chunk - tensor->first_chunk) * UPDATE_CHUNK;
    return (ChunkRange){index, start, min_size(tensor->count, start + UPDATE_CHUNK)};
}

static void inspect_chunk(const Inspection *inspection, size_t chunk) {
    Lane *lane = inspection->lane;
    const ChunkRange range = cpu_chunk_range(inspection->update, chunk);
    const UpdateTensor *tensor = &inspection->update->tensors[range.tensor];
    const Datatype datatype = tensor->gradient_datatype;
    const void *gradient = (const char *)tensor->gradient + range.start * datatype_size(datatype);
    const size_t count = range.end - range.start;
    if (inspection->update->check_finite) {
        const double largest =
            CPU_PASS(LargestLoop, cpu_largest, lane, datatype)(gradient, datatype, count);
        if (!(largest <= gradient_limit(tensor->datatype, inspection->factor)))
            cpu_record_fault(lane, fault_word(lane->position, range.tensor, FAULT_BAD_GRADIENT));
    }
    if (!inspection->squares) return;
    SquaresLoop *squares = CPU_PASS(SquaresLoop, cpu_squares, lane, datatype);
    inspection->squares[chunk] = (Squares){
        squares(gradient, datatype, count, 1),
        datatype == DATATYPE_FP64 ? squares(gradient, datatype, count, SQUARES_SCALE) : 0};
}

static void inspect_task(void *context, size_t task) {
    const Inspection *inspection = context;
    const Split *split = &inspection->split;
    for (size_t chunk = task_start(split, task); chunk < task_end(split, task); chunk++)
        inspect_chunk(inspection, chunk);
}

static void inspect(Lane *lane, const Update *update, double factor, Squares *squares) {
    Inspection inspection = {lane, update, split_items(update->chunk_count, UPDATE_CHUNK), factor,
                             squares};
    cpu_run(lane, inspect_task, &inspection, &inspection.split);
}

static double measure_norm(Lane *lane, const Update *update) {
    Squares *squares = update->scratch;
    inspect(lane, update, 0, squares);
    Squares total = {0, 0};
    for (size_t chunk = 0; chunk < update->chunk_count; chunk++) {
        total.plain += squares[chunk].plain;
        total.scaled += squares[chunk].scaled;
    }
    return gradient_norm(total, update->grad_scale);
}

void cpu_update(Lane *lane, const Update *update) {
    double factor = 1 / update->grad_scale;
    if (update->max_grad_norm > 0) {
        *update->grad_norm = measure_norm(lane, update);
        factor = clipped_factor(*update->grad_norm, update->max_grad_norm, update->grad_scale);
    }
    if (needs_size_check(update)) inspect(lane, update, factor, NULL);
    if (cpu_has_fault(lane)) return;
    if (update->has_precision[0])
        CPU_PASS(UpdateLoop, cpu_update, lane, DATATYPE_FP32)(lane, update, factor);
    if (update->has_precision[1])
        CPU_PASS(UpdateLoop, cpu_update, lane, DATATYPE_FP64)(lane, update, factor);
}
