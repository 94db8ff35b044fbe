#include "daemon/service/models.h"

size_t built_in_count(void) {
    return operator_count() + 1;
}

const char *built_in_name(size_t index) {
    const Operator *op = operator_at(index);
    return op ? op->name : OPTIMIZER_STEP_MODEL;
}

Status model_find_built_in(Tenant *tenant, const char *name, FoundModel *model) {
    const Operator *op = operator_find(name);
    if (!op && strcmp(name, OPTIMIZER_STEP_MODEL) != 0)
        return fail(STATUS_NOT_FOUND,
                    "unknown model \"%.255s\"; POST /v2/repository/index lists them", name);
    *model = (FoundModel){NULL, op, &tenant->statistics[op ? op->index : operator_count()]};
    return STATUS_OK;
}

Status model_find(Tenant *tenant, const char *name, FoundModel *model) {
    StoredProgram *stored = stored_program_find(tenant, name);
    if (!stored) return model_find_built_in(tenant, name, model);
    *model = (FoundModel){stored, NULL, &stored->statistics};
    return STATUS_OK;
}

void models_visit(Tenant *tenant, ModelVisitor *visit, void *context) {
    Registry *programs = &tenant->programs;
    registry_lock(programs);
    for (size_t i = 0; i < built_in_count(); i++)
        if (!registry_find(programs, built_in_name(i)))
            visit(context, built_in_name(i), &tenant->statistics[i]);
    for (const Slot *slot = programs->slots; slot; slot = slot->hh.next)
        if (slot->exists)
            visit(context, slot->name, &((const ProgramSlot *)slot)->program->statistics);
    registry_unlock(programs);
}
