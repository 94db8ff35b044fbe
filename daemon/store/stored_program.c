#include "daemon/store/stored_program.h"

#include <stdlib.h>

Status stored_program_create(Tenant *tenant, Function *function, const char *text, size_t size,
                             StoredProgram **program) {
    StoredProgram *created = *program = malloc(sizeof *created);
    if (!created) {
        function_destroy(function);
        return fail_out_of_host_memory();
    }
    *created = (StoredProgram){1, tenant, .function = function, .held.tenant = tenant};
    text_append(&created->source, text, size);
    return text_status(&created->source);
}

// The text is charged twice, since a checkpoint copies it.
Status stored_program_seal(StoredProgram *program) {
    TRY(function_seal_signature(program->function));
    const BatchingOptions *batching = &program->function->batching;
    // A GPU runs one batch while the host joins the next. On the CPU those are the same cores.
    const size_t at_once = program->tenant->device->backend->is_host ? 1 : 2;
    batch_queue_init(&program->batch_queue, batching->most_rows, at_once,
                     batching->delay_microseconds * MICROSECOND);
    if (batching->most_rows > 0)
        TRY(statistics_expect_batches(&program->statistics, batching->most_rows));
    const size_t bytes = sizeof *program + 2 * program->source.size +
                         statistics_bytes(&program->statistics) +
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

void stored_program_discard(StoredProgram *program) {
    if (!program) return;
    for (size_t i = 0; i < program->held.count; i++)
        program->held.items[i].resident->program_holds--;
    claims_free(&program->held);
    stored_program_release(program);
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
    cache_forget(&program->tenant->cache, program->function->serial);
    function_destroy(program->function);
    free(program->defect);
    free(program->statistics.batches);
    text_free(&program->source);
    tenant_refund_host(program->tenant, program->charged);
    free(program);
}

void program_slot_empty(Slot *slot) {
    stored_program_discard(((ProgramSlot *)slot)->program);
}
