#include "daemon/service/gradient_table.h"

#include "daemon/store/optimizer.h"

#include <stdlib.h>

// With the mutexes of both tables.
static Status add_inputs(const Optimizer *optimizer, const GradientTable *table, Pool *pool,
                         Inference *request) {
    const Definition *definition = &optimizer->definition;
    TRY(optimizer_check_exists(optimizer));
    if (table->count != definition->param_count)
        return fail(STATUS_BAD_PARAMETER,
                    "\"gradients\" has %zu entries, and optimizer \"%s\" has %zu parameters",
                    table->count, optimizer->slot.name, definition->param_count);
    for (size_t i = 0; i < table->count; i++) {
        if (table->indices[i] == NO_GRADIENT) continue;
        const Resident *param = definition->params[i].tensor;
        const ValueType type = {param->contents.datatype, param->contents.shape};
        RequestInput *input = &request->inputs[request->input_count++];
        *input = (RequestInput){
            .name = param->slot.name,
            .source = SOURCE_SHARED,
            .type = type,
            .has_shape = true,
            .shared = {table->regions[table->indices[i]], table->offsets[i], type_bytes(&type)}};
        TRY(pool_adopt(pool, &input->name));
    }
    return STATUS_OK;
}

Status gradient_table_expand(const Context *context, const GradientTable *table, Meter meter,
                             Pool *pool, Inference *request) {
    Tenant *tenant = context->tenant;
    if (!request->options.optimizer)
        return fail(STATUS_BAD_PARAMETER, "parameter \"optimizer\" must name an optimizer");
    const size_t bytes = (request->input_count + table->count + 1) * sizeof *request->inputs;
    TRY(meter_charge(meter, bytes + table->count * MAX_NAME_BYTES));
    RequestInput *inputs = realloc(request->inputs, bytes);
    if (!inputs) return fail_out_of_host_memory();
    request->inputs = inputs;

    Slot *slot = NULL;
    TRY(registry_pin(&tenant->optimizers, request->options.optimizer, &slot));
    registry_lock(&tenant->optimizers);
    registry_lock(&tenant->tensors);
    const Status status = add_inputs((const Optimizer *)slot, table, pool, request);
    registry_unlock(&tenant->tensors);
    slot_unpin_locked(slot);
    registry_unlock(&tenant->optimizers);
    return status;
}
