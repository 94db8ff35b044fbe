#include "daemon/durable/restore_model.h"

#include "daemon/durable/model_text.h"
#include "daemon/durable/program_text.h"
#include "daemon/durable/restore.h"
#include "daemon/store/adapter.h"
#include "daemon/store/transaction.h"
#include "protocol/array.h"

#include <inttypes.h>

static Status check_is_whole(const Loaded *item) {
    if (item && item->contents.buffer) return STATUS_OK;
    return fail_damaged("some of its data is lost");
}

static Status find_loaded_file(ModelRestorer *restorer, json_t *record, ModelFile **file) {
    FileTerms terms;
    TRY(file_read_terms(record, &terms));
    for (size_t i = 0; i < restorer->file_count; i++) {
        *file = restorer->files[i];
        if (strcmp((*file)->terms.digest.text, terms.digest.text) == 0) return STATUS_OK;
    }
    const Loaded *skeleton = items_find(restorer->items, KIND_SKELETON, terms.digest.text);
    TRY(check_is_whole(skeleton));
    *file = NULL;
    Status status = model_file_read(restorer->tenant, &terms, &skeleton->contents, file);
    if (status == STATUS_OK) status = ARRAY_APPEND(restorer->files, restorer->file_count, *file);
    if (status != STATUS_OK) model_file_release(*file);
    return status;
}

static Status read_frozen(const ModelRestorer *restorer, const json_t *list,
                          FrozenTensors **frozen) {
    if (!list) return STATUS_OK;
    TRY(frozen_create(restorer->tenant, json_array_size(list), frozen));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *pair = json_array_get(list, i);
        const char *key = json_string_value(json_array_get(pair, 0));
        const Loaded *item = key ? items_find_key(restorer->items, key) : NULL;
        TRY(check_is_whole(item));
        TRY(frozen_add(*frozen, json_string_value(json_array_get(pair, 1)), &item->contents));
    }
    return STATUS_OK;
}

static Status check_fits(const FrozenTensors *weights, const ModelFile *file) {
    if (weights && weights->count == file->network->weight_count) return STATUS_OK;
    return fail_damaged("its weights are not its file's");
}

static Status read_adapted_file(ModelRestorer *restorer, json_t *record, ModelFile **file) {
    ModelFile *base = NULL;
    FrozenTensors *weights = NULL;
    AdapterSpec spec = {0};
    Adaptation adaptation = {0};
    TRY(find_loaded_file(restorer, record, &base));
    Status status = read_frozen(restorer, json_object_get(record, "weights"), &weights);
    if (status == STATUS_OK) status = check_fits(weights, base);
    if (status == STATUS_OK) status = adaptation_read(record, &spec);
    if (status == STATUS_OK) status = adapter_spec_apply(&spec, base->network, &adaptation);
    if (status == STATUS_OK) status = model_file_adapt(base, weights, &adaptation, file);
    free(adaptation.targets);
    adapter_spec_free(&spec);
    frozen_release(weights);
    return status;
}

// It gives no reference.
static Status find_file(ModelRestorer *restorer, json_t *record, ModelFile **file) {
    const json_t *named = json_object_get(record, "adaptation");
    if (!named) return find_loaded_file(restorer, record, file);
    const size_t count = json_array_size(restorer->adaptations);
    const size_t place = (size_t)json_integer_value(named);
    if (place >= count) return fail_damaged("it is malformed");
    if (!restorer->adapted) restorer->adapted = (ModelFile **)calloc(count, sizeof(ModelFile *));
    if (!restorer->adapted) return fail_out_of_host_memory();
    *file = restorer->adapted[place];
    if (*file) return STATUS_OK;
    const Status status =
        read_adapted_file(restorer, json_array_get(restorer->adaptations, place), file);
    if (status == STATUS_OK)
        restorer->adapted[place] = *file;
    else
        model_file_release(*file);
    return status;
}

static Status read_linkage(ModelRestorer *restorer, json_t *record, Linkage *linkage) {
    const json_t *links = json_object_get(record, "links");
    TRY(linkage_make_room(linkage, json_array_size(links)));
    for (size_t i = 0; i < linkage->link_count; i++) {
        json_t *listed = json_array_get(links, i);
        ModelLink *link = &linkage->links[i];
        ModelFile *file = NULL;
        TRY(find_file(restorer, listed, &file));
        link->file = model_file_retain(file);
        TRY(read_frozen(restorer, json_object_get(listed, "weights"), &link->weights));
        if (link->weights) TRY(check_fits(link->weights, file));
    }
    return read_frozen(restorer, json_object_get(record, "tensors"), &linkage->tensors);
}

typedef struct {
    const json_t *listed;
    const Linkage *linkage;
} SavedLinks;

// A trial reading may ask for a version that the program does not use, and then any will do.
static Status find_saved_network(void *context, const char *model, uint64_t version,
                                 Network **network) {
    const SavedLinks *saved = context;
    Network *found = NULL;
    for (size_t i = 0; i < saved->linkage->link_count; i++) {
        const json_t *link = json_array_get(saved->listed, i);
        const char *name = json_string_value(json_object_get(link, "model"));
        if (name && strcmp(name, model) == 0 &&
            (!found || (uint64_t)json_integer_value(json_object_get(link, "version")) == version))
            found = saved->linkage->links[i].file->network;
    }
    *network = network_retain(found);
    return found ? STATUS_OK : fail_damaged("a model that it runs is missing");
}

// The version before it is most likely of the same program, and then shares its plans.
static Status create_of_program(const ModelRestorer *restorer, json_t *record,
                                const Linkage *linkage, const ModelVersion *previous,
                                ModelVersion **version) {
    const char *source = json_string_value(json_object_get(record, "definition"));
    if (!source || !linkage->tensors) return fail_damaged("it is malformed");
    if (previous && strcmp(previous->program->source.data, source) == 0 &&
        linkage_fits(linkage, previous->function))
        return version_create_of_program(previous->program, previous->function, linkage, version);
    SavedLinks saved = {json_object_get(record, "links"), linkage};
    Function *function = NULL;
    Status status = program_import(source, strlen(source),
                                   (NetworkFinder){find_saved_network, &saved}, &function);
    if (status == STATUS_OK && !linkage_fits(linkage, function))
        status = fail_damaged("its models are not its program's");
    if (status != STATUS_OK) function_destroy(function);
    TRY(status);
    StoredProgram *program = NULL;
    status = stored_program_create(restorer->tenant, function, source, strlen(source), &program);
    if (status == STATUS_OK)
        status = version_create_of_program(program, function, linkage, version);
    stored_program_discard(program);
    return status;
}

static Status create_version(const ModelRestorer *restorer, const Model *model, json_t *record,
                             const Linkage *linkage, ModelVersion **version) {
    if (model->program)
        return create_of_program(restorer, record, linkage,
                                 model->version_count > 0 ? model_newest(model) : NULL, version);
    if (linkage->link_count != 1 || !linkage->links[0].weights)
        return fail_damaged("it is malformed");
    return version_create_of_file(linkage->links[0], version);
}

// With no record, it is a live one.
static Status restore_version(ModelRestorer *restorer, Model *model, json_t *record,
                              uint64_t number) {
    Linkage linkage = {0};
    ModelVersion *version = NULL;
    Status status = record ? read_linkage(restorer, record, &linkage) : STATUS_OK;
    if (status == STATUS_OK)
        status = record || !model->program
                     ? create_version(restorer, model, record, &linkage, &version)
                     : version_create_live(model->program, &version);
    if (status == STATUS_OK) status = model_add_version(model, version, number);
    version_release(version);
    linkage_free(&linkage);
    return status;
}

static Status restore_versions(ModelRestorer *restorer, const char *name, Model *model,
                               const json_t *record, const ModelTerms *terms) {
    const json_t *published = json_object_get(record, "published");
    if (terms->count > 1 && json_array_size(published) != terms->count)
        return fail_damaged("it is malformed");
    for (size_t i = 0; i < terms->count; i++) {
        const Status status = restore_version(
            restorer, model, json_array_get(published, terms->count - 1 - i), terms->numbers[i]);
        if (status == STATUS_OK) continue;
        status_prefix_message("version %" PRIu64 " of \"%s\": ", terms->numbers[i], name);
        TRY(damage_note(restorer->damage, status));
        restorer->damage->has_fallen_back = true;
    }
    const json_int_t last = json_integer_value(json_object_get(record, "last_version"));
    model->last_number = max_size((uint64_t)last, terms->numbers[terms->count - 1]);
    model->keep = terms->keep;
    model->is_unloaded = terms->is_unloaded;
    model->is_from_repository = terms->is_from_repository;
    return model->version_count > 0 ? STATUS_OK : fail_damaged("it has no version left");
}

// One that a salvage has lost starts again from the newest version that has it.
static Status find_weight(const ModelRestorer *restorer, const Model *model, const ModelFile *file,
                          const char *name, size_t place, Resident **weight) {
    Registry *tensors = &restorer->tenant->tensors;
    for (size_t i = model->version_count; i-- > 0 && !registry_find(tensors, name);) {
        const ModelLink *link = model->versions[i]->linkage.links;
        Contents copy = link->file == file ? link->weights->items[place] : (Contents){0};
        if (!copy.buffer || !restorer->damage->is_tolerated) continue;
        TRY(buffer_clone(copy.buffer, &copy.buffer));
        const Status status = tensor_restore_bytes(restorer->tenant, name, &copy);
        buffer_release(copy.buffer);
        TRY(status);
        restorer->damage->has_fallen_back = true;
        log_line("tensor \"%s\" starts again from version %" PRIu64, name,
                 model->versions[i]->number);
    }
    *weight = (Resident *)registry_find(tensors, name);
    return *weight ? STATUS_OK : fail_damaged("a working weight is lost");
}

static Status restore_weights(ModelRestorer *restorer, const char *name, Model *model,
                              json_t *record) {
    ModelFile *file = NULL;
    TRY(find_file(restorer, record, &file));
    const Network *network = file->network;
    Resident **weights = (Resident **)calloc(network->weight_count + 1, sizeof *weights);
    Status status = weights ? STATUS_OK : fail_out_of_host_memory();
    for (size_t i = 0; status == STATUS_OK && i < network->weight_count; i++)
        status = find_weight(restorer, model, file,
                             weight_name(name, network->tensors[i].name).text, i, &weights[i]);
    if (status == STATUS_OK) status = model_set_file(model, file, weights);
    model->published_at = json_is_true(json_object_get(record, "changed")) ? 0 : PUBLISHED_NOW;
    free((void *)weights);
    return status;
}

static Status hold_base(Tenant *tenant, Model *model, json_t *record) {
    AdapterSpec spec = {0};
    Status status = adapter_read(record, &spec);
    if (status == STATUS_OK)
        status = adapter_create(tenant, spec.base, spec.version, spec.seed, &model->adapter);
    adapter_spec_free(&spec);
    return status;
}

static Status read_model(ModelRestorer *restorer, const char *name, Model *model, json_t *record,
                         ModelTerms *terms) {
    TRY(model_read_terms(record, terms));
    if (json_object_get(record, "definition"))
        TRY(program_read(restorer->tenant, record, &model->program));
    if (json_object_get(record, "adapter")) TRY(hold_base(restorer->tenant, model, record));
    TRY(restore_versions(restorer, name, model, record, terms));
    return model->program ? STATUS_OK : restore_weights(restorer, name, model, record);
}

static Status commit(Transaction *transaction, void *arguments) {
    ModelChange *change = arguments;
    const Change added = {CHANGE_MODEL, .model = *change};
    change->model = NULL;
    TRY(transaction_add(transaction, added));
    return transaction_commit(transaction);
}

Status model_restore(ModelRestorer *restorer, const char *name, json_t *record) {
    Tenant *tenant = restorer->tenant;
    Slot *slot = NULL;
    TRY(registry_pin(&tenant->models, name, &slot));
    ModelChange change = {(ModelSlot *)slot};
    ModelTerms terms = {0};
    Status status = model_copy(NULL, &change.model);
    if (status == STATUS_OK) status = read_model(restorer, name, change.model, record, &terms);
    if (status == STATUS_OK)
        status = transact(&(Context){tenant}, &(Entry){ENTRY_NOTHING}, commit, &change);
    tenant->has_unexamined_models = true;
    model_destroy(change.model);
    free(terms.numbers);
    slot_unpin(slot);
    return status;
}

void model_restorer_free(ModelRestorer *restorer) {
    for (size_t i = 0; i < restorer->file_count; i++) model_file_release(restorer->files[i]);
    for (size_t i = 0; restorer->adapted && i < json_array_size(restorer->adaptations); i++)
        model_file_release(restorer->adapted[i]);
    free((void *)restorer->files);
    free((void *)restorer->adapted);
}
