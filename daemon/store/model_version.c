#include "daemon/store/model_version.h"

#include <stdlib.h>

static Status charge(ModelVersion *version, size_t bytes) {
    TRY(tenant_charge_host(version->tenant, bytes));
    version->charged += bytes;
    return STATUS_OK;
}

static Status create(Tenant *tenant, ModelVersion **version) {
    *version = malloc(sizeof **version);
    if (!*version) return fail_out_of_host_memory();
    **version = (ModelVersion){1, tenant};
    return charge(*version, sizeof **version);
}

Status version_create_live(StoredProgram *program, ModelVersion **version) {
    TRY(create(program->tenant, version));
    (*version)->number = LIVE_VERSION;
    (*version)->program = stored_program_retain(program);
    return version_expect_calls(*version, &program->function->batching);
}

// The program may move on to another function, and a checkpoint copies its text for each version.
Status version_create_of_program(StoredProgram *program, Function *function, const Linkage *linkage,
                                 ModelVersion **version) {
    TRY(create(program->tenant, version));
    (*version)->program = stored_program_retain(program);
    (*version)->function = stored_function_retain(function);
    TRY(charge(*version, function_bytes(function) + program->source.size));
    return linkage_copy(&(*version)->linkage, linkage);
}

Status version_create_of_file(ModelLink link, ModelVersion **version) {
    TRY(create(link.file->tenant, version));
    (*version)->function = stored_function_retain(link.file->function);
    return linkage_copy(&(*version)->linkage, &(Linkage){.links = &link, .link_count = 1});
}

Status version_expect_calls(ModelVersion *version, const BatchingOptions *batching) {
    // A GPU runs one batch while the host joins the next. On the CPU those are the same cores.
    const size_t at_once = version->tenant->device->backend->is_host ? 1 : 2;
    batch_queue_init(&version->batch_queue, batching->most_rows, at_once,
                     batching->delay_microseconds * MICROSECOND);
    if (batching->most_rows == 0 || version->statistics.batches) return STATUS_OK;
    TRY(statistics_expect_batches(&version->statistics, batching->most_rows));
    return charge(version, statistics_bytes(&version->statistics));
}

ModelVersion *version_retain(ModelVersion *version) {
    if (version) version->references++;
    return version;
}

void version_release(ModelVersion *version) {
    if (!version || --version->references > 0) return;
    stored_function_release(version->tenant, version->function);
    linkage_free(&version->linkage);
    stored_program_release(version->program);
    free(version->defect);
    free(version->statistics.batches);
    tenant_refund_host(version->tenant, version->charged);
    free(version);
}

void model_file_visit_contents(const ModelFile *file, ContentsVisitor *visit, void *context) {
    visit(context, &file->skeleton);
    frozen_visit(file->base_weights, visit, context);
    frozen_visit(file->constants, visit, context);
}

void version_visit_contents(const ModelVersion *version, ContentsVisitor *visit, void *context) {
    const Linkage *linkage = &version->linkage;
    frozen_visit(linkage->tensors, visit, context);
    for (size_t i = 0; i < linkage->link_count; i++) {
        frozen_visit(linkage->links[i].weights, visit, context);
        model_file_visit_contents(linkage->links[i].file, visit, context);
    }
}
