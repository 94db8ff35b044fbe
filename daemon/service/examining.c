#include "daemon/service/examining.h"

#include "daemon/durable/program_text.h"
#include "daemon/job/signature.h"
#include "daemon/onnx/network_survey.h"
#include "daemon/store/linking.h"

enum { MOST_BATCHED_ROWS = 256 };

static Status examine(Tenant *tenant, Function *function, const Linkage *linkage) {
    if (function->is_stored) return STATUS_OK;
    TRY(signature_infer(tenant, function, linkage, NULL));
    return function_seal_signature(function);
}

static Status choose_batching(const ModelFile *file) {
    JoinSurvey *survey = NULL;
    TRY(network_survey(file->network, &survey));
    file->function->survey = survey;
    if (survey->joins_rows) file->function->batching.most_rows = MOST_BATCHED_ROWS;
    return STATUS_OK;
}

// It needs only the weights' types.
Status file_examine(ModelFile *file) {
    if (file->function->is_stored) return STATUS_OK;
    const Network *network = file->network;
    ModelLink link = {file};
    Status status = frozen_create(file->tenant, network->weight_count, &link.weights);
    for (size_t i = 0; status == STATUS_OK && i < network->weight_count; i++) {
        const ValueType *type = &network->tensors[i].type;
        status = frozen_add(link.weights, NULL, &(Contents){NULL, type->datatype, type->shape});
    }
    if (status == STATUS_OK)
        status = examine(file->tenant, file->function, &(Linkage){.links = &link, .link_count = 1});
    frozen_release(link.weights);
    return status == STATUS_OK && !file->terms.runs_alone ? choose_batching(file) : status;
}

Status version_examine(ModelVersion *version) {
    if (version_is_live(version)) return STATUS_OK;
    TRY(version->program ? examine(version->tenant, version->function, &version->linkage)
                         : file_examine(version->linkage.links[0].file));
    return version_expect_calls(version, &version->function->batching);
}

// No request is admitted yet, so the table stands still.
void models_examine_restored(Tenant *tenant) {
    if (!tenant->has_unexamined_models) return;
    tenant->has_unexamined_models = false;
    for (const Slot *slot = tenant->models.slots; slot; slot = slot->hh.next) {
        const Model *model = ((const ModelSlot *)slot)->model;
        for (size_t i = 0; model && i < model->version_count; i++)
            if (version_examine(model->versions[i]) != STATUS_OK)
                model->versions[i]->defect = strdup(status_message());
        // If this fails, so will publishing, which then says why.
        if (model && model->file) (void)file_examine(model->file);
    }
}

// With its optimizer gone it cannot be examined, and yet a call may name another.
static Status examine_again(Tenant *tenant, Function *function, const Linkage *linkage,
                            const Signature *former) {
    const Status status = examine(tenant, function, linkage);
    if (status != STATUS_NOT_FOUND || function->minimization_count == 0) return status;
    for (size_t i = 0; i < former->output_count; i++)
        TRY(function_declare_output(function, former->outputs[i].name, &former->outputs[i].type));
    return function_seal_signature(function);
}

// It does nothing if a model changes once more meanwhile.
static Status read_again(StoredProgram *program, const Function *former) {
    Tenant *tenant = program->tenant;
    Function *function = NULL;
    Linkage linkage = {0};
    Status status = program_import(program->source.data, program->source.size,
                                   tenant_network_finder(tenant), &function);
    if (status == STATUS_OK) status = linkage_resolve(&linkage, tenant, function, false);
    if (status == STATUS_OK && linkage_fits(&linkage, function)) {
        status = examine_again(tenant, function, &linkage, &former->signature);
        if (status == STATUS_OK) stored_program_set_function(program, function);
    }
    linkage_free(&linkage);
    stored_function_release(tenant, function);
    return status;
}

Status program_link(StoredProgram *program, bool needs_loaded, Function **function,
                    Linkage *linkage) {
    Tenant *tenant = program->tenant;
    if (program->defect) return fail(STATUS_BAD_PROGRAM, "%s", program->defect);
    if (program->held_model_count == 0) {
        *function = stored_function_retain(program->function);
        return STATUS_OK;
    }
    for (;;) {
        registry_lock(&tenant->models);
        *function = stored_function_retain(program->function);
        const bool is_unread = program->is_unread;
        registry_unlock(&tenant->models);
        TRY(linkage_resolve(linkage, tenant, *function, needs_loaded));
        if (!is_unread && linkage_fits(linkage, *function)) return STATUS_OK;
        TRY(read_again(program, *function));
        stored_function_release(tenant, *function);
        linkage_free(linkage);
    }
}
