#include "daemon/store/linking.h"

#include "protocol/array.h"

// With the table's mutex. It takes no reference.
static Status find_link(const Tenant *tenant, const char *name, uint64_t number, ModelLink *link) {
    const Model *model = tenant_model(tenant, name);
    TRY(model_check_is_onnx(model, name));
    const ModelVersion *newest = model->versions[model->version_count - 1];
    *link = (ModelLink){model->file, .published = newest->linkage.links[0].weights};
    if (number == WORKING_WEIGHTS) return STATUS_OK;
    ModelVersion *version = NULL;
    TRY(status_about(model_find_version(model, name, number, &version), "model", name));
    *link = version->linkage.links[0];
    return STATUS_OK;
}

static Status find_network(void *context, const char *name, uint64_t number, Network **network) {
    Tenant *tenant = context;
    ModelLink link;
    registry_lock(&tenant->models);
    const Status status = find_link(tenant, name, number, &link);
    if (status == STATUS_OK) *network = network_retain(link.file->network);
    registry_unlock(&tenant->models);
    return status;
}

NetworkFinder tenant_network_finder(Tenant *tenant) {
    return (NetworkFinder){find_network, tenant};
}

static Status resolve_use(const Tenant *tenant, const ModelUse *use, bool trains, bool needs_loaded,
                          ModelLink *resolved) {
    ModelLink link;
    TRY(find_link(tenant, use->model, use->version, &link));
    if (needs_loaded && tenant_model(tenant, use->model)->is_unloaded)
        return fail_unloaded(use->model);
    *resolved = (ModelLink){model_file_retain(link.file), frozen_retain(link.weights),
                            trains ? frozen_retain(link.published) : NULL};
    return STATUS_OK;
}

Status linkage_resolve(Linkage *linkage, Tenant *tenant, const Function *function,
                       bool needs_loaded) {
    if (function->use_count == 0) return STATUS_OK;
    TRY(linkage_make_room(linkage, function->use_count));
    Status status = STATUS_OK;
    registry_lock(&tenant->models);
    linkage->stamp = tenant->model_changes;
    for (size_t i = 0; status == STATUS_OK && i < function->use_count; i++)
        status = status_at(resolve_use(tenant, &function->uses[i], function->minimization_count > 0,
                                       needs_loaded, &linkage->links[i]),
                           function->uses[i].origin);
    registry_unlock(&tenant->models);
    return status;
}

Status model_claims_add(ModelClaims *claims, const char *name, Access access) {
    Slot *slot = NULL;
    TRY(registry_pin(&claims->tenant->models, name, &slot));
    if (access == ACCESS_WRITE) claims->written = slot;
    size_t place = 0;
    while (place < claims->count && (uintptr_t)claims->slots[place] < (uintptr_t)slot) place++;
    const bool is_new = place == claims->count || claims->slots[place] != slot;
    const Status status = is_new ? ARRAY_APPEND(claims->slots, claims->count, slot) : STATUS_OK;
    if (!is_new || status != STATUS_OK) {
        slot_unpin(slot);
        return status;
    }
    for (size_t i = claims->count - 1; i > place; i--) claims->slots[i] = claims->slots[i - 1];
    claims->slots[place] = slot;
    return STATUS_OK;
}

Status model_claims_add_uses(ModelClaims *claims, const Function *function) {
    for (size_t i = 0; i < function->use_count; i++)
        TRY(model_claims_add(claims, function->uses[i].model, ACCESS_READ));
    return STATUS_OK;
}

Status model_claims_lock(const ModelClaims *claims, const Patience *patience) {
    for (size_t i = 0; i < claims->count; i++) {
        Slot *slot = claims->slots[i];
        const Access access = slot == claims->written ? ACCESS_WRITE : ACCESS_READ;
        if (!patience) slot_lock(slot, access);
        const Status status = patience ? slot_lock_patiently(slot, access, patience) : STATUS_OK;
        if (status == STATUS_OK) continue;
        while (i > 0) slot_unlock(claims->slots[--i]);
        return status;
    }
    return STATUS_OK;
}

void model_claims_unlock(const ModelClaims *claims) {
    for (size_t i = 0; i < claims->count; i++) slot_unlock(claims->slots[i]);
}

void model_claims_free(ModelClaims *claims) {
    for (size_t i = 0; i < claims->count; i++) slot_unpin(claims->slots[i]);
    free((void *)claims->slots);
    *claims = (ModelClaims){claims->tenant};
}
