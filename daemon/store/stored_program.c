#include "daemon/store/stored_program.h"

#include <stdlib.h>

// Each part is charged twice: for its outputs' descriptions, and for a checkpoint's copies.
static Status charge(void *context, size_t bytes) {
    StoredProgram *program = context;
    TRY(tenant_charge_host(program->tenant, 2 * bytes));
    program->charged += 2 * bytes;
    return STATUS_OK;
}

Status stored_program_create(Tenant *tenant, const char *text, size_t size,
                             StoredProgram **program) {
    StoredProgram *created = *program = malloc(sizeof *created);
    if (!created) return fail_out_of_host_memory();
    *created = (StoredProgram){.references = 1, .tenant = tenant, .held.tenant = tenant};
    TRY(charge(created, sizeof *created + size));
    text_append(&created->source, text, size);
    TRY(text_status(&created->source));
    return infer_request_parse(&created->definition, REQUEST_DEFINITION, created->source.data, size,
                               (Meter){charge, created});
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

void stored_program_discard(StoredProgram *program) {
    if (!program) return;
    for (size_t i = 0; i < program->held.count; i++)
        program->held.items[i].resident->program_holds--;
    claims_free(&program->held);
    stored_program_release(program);
}

static Status swap_locked(Tenant *tenant, ProgramSlot *entry, StoredProgram **program) {
    StoredProgram *former = entry->program;
    if (!former && !*program)
        return fail(STATUS_NOT_FOUND, "there is no stored program \"%s\"", entry->slot.name);
    if (!former && tenant->program_count >= MAX_STORED_PROGRAMS)
        return fail(STATUS_TOO_LARGE, "a tenant has at most %d stored programs",
                    MAX_STORED_PROGRAMS);
    entry->program = *program;
    entry->slot.exists = *program != NULL;
    tenant->program_count = tenant->program_count + entry->slot.exists - (former != NULL);
    *program = former;
    return STATUS_OK;
}

Status stored_program_swap(Tenant *tenant, const char *name, StoredProgram **program) {
    Slot *slot = NULL;
    TRY(registry_pin(&tenant->programs, name, &slot));
    registry_lock(&tenant->programs);
    const Status status = swap_locked(tenant, (ProgramSlot *)slot, program);
    slot_unpin_locked(slot);
    registry_unlock(&tenant->programs);
    return status;
}

StoredProgram *stored_program_find(Tenant *tenant, const char *name) {
    if (tenant->program_count == 0) return NULL;
    registry_lock(&tenant->programs);
    const ProgramSlot *entry = (ProgramSlot *)registry_find(&tenant->programs, name);
    StoredProgram *program = stored_program_retain(entry ? entry->program : NULL);
    registry_unlock(&tenant->programs);
    return program;
}

StoredProgram *stored_program_retain(StoredProgram *program) {
    if (program) program->references++;
    return program;
}

void stored_program_release(StoredProgram *program) {
    if (!program || --program->references > 0) return;
    json_decref(program->outputs);
    infer_request_free(&program->definition);
    text_free(&program->source);
    tenant_refund_host(program->tenant, program->charged);
    free(program);
}

void program_slot_empty(Slot *slot) {
    stored_program_discard(((ProgramSlot *)slot)->program);
}
