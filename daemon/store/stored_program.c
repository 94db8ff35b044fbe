#include "daemon/store/stored_program.h"

#include "daemon/store/model.h"
#include "protocol/array.h"

Status stored_program_create(Tenant *tenant, Function *function, const char *text, size_t size,
                             StoredProgram **program) {
    StoredProgram *created = *program = malloc(sizeof *created);
    if (!created) {
        function_destroy(function);
        return fail_out_of_host_memory();
    }
    *created = (StoredProgram){1, 1, tenant, .function = function, .held.tenant = tenant};
    text_append(&created->source, text, size);
    return text_status(&created->source);
}

// The text is charged twice, since a checkpoint copies it.
Status stored_program_seal(StoredProgram *program) {
    TRY(function_seal_signature(program->function));
    const size_t bytes = sizeof *program + 2 * program->source.size +
                         function_bytes(program->function) + program->held.count * sizeof(Claim);
    TRY(tenant_charge_host(program->tenant, bytes));
    program->charged = bytes;
    return STATUS_OK;
}

Status stored_program_hold(StoredProgram *program, const char *tensor) {
    Resident *resident = NULL;
    TRY(claims_add(&program->held, tensor, ACCESS_READ, &resident));
    slot_lock(&resident->slot, ACCESS_READ);
    resident->program_holds++;
    const Status status = resident_check_exists(resident);
    slot_unlock(&resident->slot);
    return status;
}

static Status hold_locked(StoredProgram *program, ModelSlot *slot, uint64_t number) {
    ModelHold hold = {slot};
    TRY(model_check_is_onnx(slot->model, slot->slot.name));
    if (number != NEWEST_VERSION && number != WORKING_WEIGHTS)
        TRY(model_find_version(slot->model, slot->slot.name, number, &hold.pinned));
    TRY(ARRAY_APPEND(program->held_models, program->held_model_count, hold));
    model_hold_begin(slot, hold.pinned);
    return STATUS_OK;
}

Status stored_program_hold_model(StoredProgram *program, const char *name, uint64_t version) {
    Slot *slot = NULL;
    TRY(registry_open(&program->tenant->models, name, ACCESS_READ, &slot));
    const Status status = hold_locked(program, (ModelSlot *)slot, version);
    slot_close(slot);
    return status;
}

void stored_program_set_function(StoredProgram *program, Function *function) {
    Tenant *tenant = program->tenant;
    const size_t bytes = function_bytes(function);
    registry_lock(&tenant->models);
    Function *former = program->function;
    program->function = stored_function_retain(function);
    program->is_unread = false;
    const size_t gain = bytes - min_size(bytes, function_bytes(former));
    program->charged += gain;
    tenant->model_changes++;
    registry_unlock(&tenant->models);
    tenant_charge_host_anyway(tenant, gain);
    stored_function_release(tenant, former);
}

StoredProgram *stored_program_keep(StoredProgram *program) {
    if (program) program->keepers++;
    return stored_program_retain(program);
}

// The count of models stays, since a call may be asking whether it has any.
static void end_holds(StoredProgram *program) {
    for (size_t i = 0; i < program->held.count; i++)
        program->held.items[i].resident->program_holds--;
    claims_free(&program->held);
    for (size_t i = 0; i < program->held_model_count; i++) model_hold_end(&program->held_models[i]);
}

void stored_program_discard(StoredProgram *program) {
    if (program && --program->keepers == 0) end_holds(program);
    stored_program_release(program);
}

StoredProgram *stored_program_retain(StoredProgram *program) {
    if (program) program->references++;
    return program;
}

void stored_program_release(StoredProgram *program) {
    if (!program || --program->references > 0) return;
    stored_function_release(program->tenant, program->function);
    free(program->defect);
    free(program->held_models);
    text_free(&program->source);
    tenant_refund_host(program->tenant, program->charged);
    free(program);
}
