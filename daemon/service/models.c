#include "daemon/service/models.h"

#include "daemon/job/signature.h"
#include "daemon/service/examining.h"

#include <inttypes.h>

size_t built_in_count(void) {
    return operator_count() + 1;
}

const char *built_in_name(size_t index) {
    const Operator *op = operator_at(index);
    return op ? op->name : OPTIMIZER_STEP_MODEL;
}

Status model_find_built_in(Tenant *tenant, const char *name, uint64_t number, FoundModel *model) {
    const Operator *op = operator_find(name);
    if (!op && strcmp(name, OPTIMIZER_STEP_MODEL) != 0)
        return fail(STATUS_NOT_FOUND,
                    "unknown model \"%.255s\"; POST /v2/repository/index lists them", name);
    if (number > LIVE_VERSION)
        return fail(STATUS_NOT_FOUND, "unknown model version \"%" PRIu64 "\"; known: 1", number);
    *model = (FoundModel){NULL, op, &tenant->statistics[op ? op->index : operator_count()]};
    return STATUS_OK;
}

Status model_find(Tenant *tenant, const char *name, uint64_t number, FoundModel *model) {
    if (tenant->model_count == 0) return model_find_built_in(tenant, name, number, model);
    ModelVersion *version = NULL;
    registry_lock(&tenant->models);
    const Model *own = tenant_model(tenant, name);
    const Status status = own ? model_find_version(own, name, number, &version)
                              : model_find_built_in(tenant, name, number, model);
    if (version)
        *model =
            (FoundModel){version_retain(version), NULL, &version->statistics, own->is_unloaded};
    registry_unlock(&tenant->models);
    return status;
}

Status found_model_link(FoundModel *model, const char *name) {
    const ModelVersion *version = model->version;
    if (model->is_unloaded) return fail_unloaded(name);
    if (version_is_live(version))
        return program_link(version->program, true, &model->function, &model->linkage);
    if (version->defect) return fail(STATUS_BAD_PROGRAM, "%s", version->defect);
    model->function = stored_function_retain(version->function);
    return linkage_copy(&model->linkage, &version->linkage);
}

void found_model_release(FoundModel *model) {
    if (model->version) stored_function_release(model->version->tenant, model->function);
    linkage_free(&model->linkage);
    version_release(model->version);
    *model = (FoundModel){0};
}

static Status check_version_ready(FoundModel *model, const char *name) {
    TRY(found_model_link(model, name));
    if (!version_is_live(model->version)) return STATUS_OK;
    const Status status =
        signature_infer(model->version->tenant, model->function, &model->linkage, NULL);
    return status == STATUS_NOT_FOUND ? STATUS_OK : status;
}

Status model_check_ready(Tenant *tenant, const char *name, uint64_t number) {
    FoundModel model = {0};
    Status status = model_find(tenant, name, number, &model);
    if (model.version) status = check_version_ready(&model, name);
    found_model_release(&model);
    return status;
}

Status model_check_name(Tenant *tenant, const char *name) {
    FoundModel model = {0};
    const bool is_taken =
        model_find(tenant, name, NEWEST_VERSION, &model) == STATUS_OK || strcmp(name, "stats") == 0;
    const bool is_free = model.version || !is_taken;
    found_model_release(&model);
    return is_free ? STATUS_OK : fail(STATUS_CONFLICT, "\"%s\" is a built-in name", name);
}

void models_visit(Tenant *tenant, ModelVisitor *visit, void *context) {
    Registry *models = &tenant->models;
    registry_lock(models);
    for (size_t i = 0; i < built_in_count(); i++)
        if (!registry_find(models, built_in_name(i)))
            visit(context, built_in_name(i), NULL, &tenant->statistics[i]);
    for (const Slot *slot = models->slots; slot; slot = slot->hh.next) {
        const Model *model = ((const ModelSlot *)slot)->model;
        for (size_t i = 0; model && i < model->version_count; i++)
            visit(context, slot->name, model->versions[i], &model->versions[i]->statistics);
    }
    registry_unlock(models);
}
