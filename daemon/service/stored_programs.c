#include "daemon/service/stored_programs.h"

#include "daemon/job/signature.h"
#include "daemon/service/models.h"
#include "daemon/service/versions.h"
#include "daemon/store/linking.h"

Status stored_check_put(const Context *context, const char *name, size_t definition_bytes) {
    TRY(model_check_name(context->tenant, name));
    if (definition_bytes <= MAX_DEFINITION_BYTES) return STATUS_OK;
    return fail(STATUS_TOO_LARGE, "a stored program's JSON is over the limit of %d MiB",
                MAX_DEFINITION_BYTES >> 20);
}

static Status add_live_version(const ModelEdit *edit) {
    ModelVersion *version = NULL;
    Status status = version_create_live(edit->program, &version);
    if (status == STATUS_OK) status = model_add_version(edit->model, version, LIVE_VERSION);
    version_release(version);
    return status;
}

static Status store(ModelEdit *edit) {
    StoredProgram *program = edit->program;
    const ModelVersion *newest = edit->former ? model_newest(edit->former) : NULL;
    if (newest && !newest->program) return fail_name_is_taken(edit->name, edit->former);
    model_set_program(edit->model, program);
    edit->model->is_unloaded = false;
    edit->transaction->claims = &program->held;
    if (!newest || version_is_live(newest))
        TRY(add_live_version(edit));
    else if (strcmp(newest->program->source.data, program->source.data) != 0)
        TRY(status_about(publish_program(edit, program), "the next version of", edit->name));
    return model_edit_commit(edit);
}

static Status examine_and_hold(StoredProgram *program, Linkage *linkage) {
    Function *function = program->function;
    for (const ModelUse *use = function->uses; use < function->uses + function->use_count; use++)
        TRY(status_at(stored_program_hold_model(program, use->model, use->version), use->origin));
    TRY(linkage_resolve(linkage, program->tenant, function, false));
    if (!linkage_fits(linkage, function))
        return fail(STATUS_CONFLICT, "a model that it runs has just been replaced");
    TRY(signature_infer(program->tenant, function, linkage, program));
    return stored_program_seal(program);
}

Status stored_put(Context *context, const char *name, Function *function, const Text *source,
                  ModelView view) {
    StoredProgram *program = NULL;
    Linkage linkage = {0};
    Status status =
        stored_program_create(context->tenant, function, source->data, source->size, &program);
    if (status == STATUS_OK) status = examine_and_hold(program, &linkage);
    linkage_free(&linkage);
    if (status == STATUS_OK)
        status = model_edit(context, &(Entry){ENTRY_PUT_PROGRAM, name},
                            (ModelEdit){store, .view = view, .program = program});
    stored_program_discard(program);
    return status;
}

Status stored_put_logged(Context *context, const char *name, StoredProgram *program,
                         const ModelTerms *logged) {
    return model_edit(context, &(Entry){ENTRY_PUT_PROGRAM, name},
                      (ModelEdit){store, .logged = logged, .program = program});
}
