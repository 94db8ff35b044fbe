#include "daemon/service/stored_programs.h"

#include "daemon/job/signature.h"
#include "daemon/service/models.h"
#include "daemon/store/transaction.h"

// One that was stored before a built-in took its name stays the tenant's to replace or delete.
static Status check_name(const Context *context, const char *name) {
    FoundModel model = {0};
    const bool is_taken =
        model_find(context->tenant, name, &model) == STATUS_OK || strcmp(name, "stats") == 0;
    const bool is_free = model.stored || !is_taken;
    stored_program_release(model.stored);
    return is_free ? STATUS_OK : fail(STATUS_CONFLICT, "\"%s\" is a built-in name", name);
}

Status stored_check_put(const Context *context, const char *name, size_t definition_bytes) {
    TRY(check_name(context, name));
    if (definition_bytes <= MAX_DEFINITION_BYTES) return STATUS_OK;
    return fail(STATUS_TOO_LARGE, "a stored program's JSON is over the limit of %d MiB",
                MAX_DEFINITION_BYTES >> 20);
}

Status stored_put(Context *context, const char *name, Function *function, const Text *source,
                  StoredProgram **stored) {
    StoredProgram *program = NULL;
    Status status =
        stored_program_create(context->tenant, function, source->data, source->size, &program);
    if (status == STATUS_OK) status = signature_infer(program);
    if (status == STATUS_OK) status = stored_program_seal(program);
    if (status != STATUS_OK) {
        stored_program_discard(program);
        return status;
    }
    *stored = stored_program_retain(program);
    status = transact_program(context, name, program);
    if (status != STATUS_OK) stored_program_release(*stored);
    return status;
}

Status stored_check_ready(StoredProgram *program) {
    if (program->defect) return fail(STATUS_BAD_PROGRAM, "%s", program->defect);
    const Status status = signature_infer(program);
    return status == STATUS_NOT_FOUND ? STATUS_OK : status;
}

Status stored_delete(Context *context, const char *name) {
    TRY(check_name(context, name));
    return transact_program(context, name, NULL);
}
