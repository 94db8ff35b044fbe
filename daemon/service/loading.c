#include "daemon/service/loading.h"

#include "daemon/service/collections.h"
#include "daemon/service/examining.h"
#include "daemon/service/models.h"
#include "daemon/service/versions.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

typedef struct {
    FileTerms terms;
    size_t keep;
    uint64_t least_version;
    bool is_from_repository;
    ModelFile *file; // NULL while it is taken to be the file that the model has
    bool needs_file; // after all
} Load;

static bool has_digest(const ModelFile *file, const FileDigest *digest) {
    return file && strcmp(file->terms.digest.text, digest->text) == 0;
}

// A file that comes back shares its plans with the versions that it had.
static ModelFile *choose_file(const Model *model, ModelFile *loaded) {
    for (size_t i = 0; i < model->version_count; i++) {
        ModelFile *file = model->versions[i]->linkage.links[0].file;
        if (has_digest(file, &loaded->terms.digest)) return file;
    }
    return loaded;
}

static Status check_may_replace(const ModelEdit *edit) {
    TRY(check_weights_unheld(edit));
    if (edit->logged || !edit->former || !model_has_unpublished_changes(edit->former))
        return STATUS_OK;
    return fail(STATUS_CONFLICT, "its weights have unpublished changes, which another file would "
                                 "replace; publish them or delete the model first");
}

// `kept` has the former weights that the new file has too.
static Status replace_weights(const ModelEdit *edit, Resident *const *weights,
                              const NamedTensor *given, size_t count, Names *kept) {
    Transaction *transaction = edit->transaction;
    Names former = {0};
    Status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < model_weight_count(edit->former); i++) {
        Resident *weight = edit->former->weights[i];
        status = names_get(kept, weight->slot.name, NULL) ? names_set(&former, weight->slot.name, i)
                                                          : transaction_delete(transaction, weight);
    }
    for (size_t i = 0; status == STATUS_OK && i < count; i++) {
        const char *name = weights[i]->slot.name;
        const TensorChange change = {weights[i], given[i].contents, 0, true};
        status =
            weights[i]->slot.exists && !names_get(&former, name, NULL)
                ? fail(STATUS_CONFLICT, "tensor \"%s\" exists, and a weight needs its name", name)
                : transaction_put(transaction, change);
    }
    names_free(&former);
    return status;
}

// What installing a file makes, for its caller to free.
typedef struct {
    ModelLink link;
    Resident **weights;
    Names names;
    ModelVersion *version;
} Installation;

static Status install(ModelEdit *edit, const NamedTensor *given, Installation *made) {
    const size_t count = made->link.file->network->weight_count;
    made->weights = (Resident **)calloc(count + 1, sizeof *made->weights);
    if (!made->weights) return fail_out_of_host_memory();
    TRY(claim_unheld_weights(edit));
    TRY(frozen_create(edit->claims.tenant, count, &made->link.weights));
    for (size_t i = 0; i < count; i++) {
        if (names_get(&made->names, given[i].name, NULL))
            return fail(STATUS_BAD_DATA, "two weights would be named \"%s\"", given[i].name);
        TRY(names_set(&made->names, given[i].name, i));
        TRY(claims_add(&edit->claims, given[i].name, ACCESS_WRITE, &made->weights[i]));
        TRY(frozen_add(made->link.weights, NULL, &given[i].contents));
    }
    model_edit_lock_tensors(edit);
    TRY(check_may_replace(edit));
    TRY(replace_weights(edit, made->weights, given, count, &made->names));
    TRY(model_set_file(edit->model, made->link.file, made->weights));
    edit->model->published_at = PUBLISHED_NOW;
    TRY(version_create_of_file(made->link, &made->version));
    return model_edit_add_version(edit, made->version);
}

Status model_edit_install(ModelEdit *edit, ModelFile *file, const NamedTensor *weights) {
    Installation made = {{file}};
    const Status status = install(edit, weights, &made);
    version_release(made.version);
    frozen_release(made.link.weights);
    names_free(&made.names);
    free((void *)made.weights);
    return status == STATUS_OK ? model_edit_commit(edit) : status;
}

static Status load_locked(ModelEdit *edit) {
    Load *load = edit->arguments;
    Model *model = edit->model;
    if (model_kind(model) != MODEL_ONNX) return fail_name_is_taken(edit->name, model);
    if (load->keep > 0) model->keep = load->keep;
    model->is_unloaded = false;
    const bool is_same = has_digest(model->file, &load->terms.digest);
    model->is_from_repository = load->is_from_repository || (is_same && model->is_from_repository);
    if (is_same) return model_edit_commit(edit);
    load->needs_file = !load->file;
    if (load->needs_file) return fail(STATUS_CONFLICT, "the model has another file");
    if (load->least_version > model->last_number) model->last_number = load->least_version - 1;
    return model_edit_install(edit, choose_file(model, load->file),
                              edit->transaction->entry->tensors);
}

// What reading a file makes, for its caller to free.
typedef struct {
    OnnxFile *onnx;
    Network *network;
    Text skeleton;
    Collection data; // the weights, and then the skeleton
    Load load;
} Reading;

static const OnnxTensor *weight_at(const Reading *reading, size_t place) {
    return &reading->onnx->initializers[reading->network->tensors[place].initializer];
}

static Status write_skeleton(Reading *reading) {
    bool *is_weight = calloc(reading->onnx->initializer_count + 1, sizeof *is_weight);
    if (!is_weight) return fail_out_of_host_memory();
    for (size_t i = 0; i < reading->network->weight_count; i++)
        is_weight[reading->network->tensors[i].initializer] = true;
    const Status status = onnx_write_skeleton(reading->onnx, is_weight, &reading->skeleton);
    free(is_weight);
    return status;
}

// It is the same whether or not the weights came as external data.
static Status compute_digest(const Reading *reading, FileTerms *terms) {
    XXH3_state_t *state = XXH3_createState();
    if (!state) return fail_out_of_host_memory();
    const uint8_t options[] = {(uint8_t)terms->precision, terms->runs_alone};
    XXH3_128bits_reset(state);
    XXH3_128bits_update(state, options, sizeof options);
    XXH3_128bits_update(state, reading->skeleton.data, reading->skeleton.size);
    for (size_t i = 0; i < reading->network->weight_count; i++)
        XXH3_128bits_update(state, weight_at(reading, i)->data,
                            type_bytes(&reading->network->tensors[i].type));
    const XXH128_hash_t hash = XXH3_128bits_digest(state);
    XXH3_freeState(state);
    snprintf(terms->digest.text, sizeof terms->digest.text, "%016" PRIx64 "%016" PRIx64,
             (uint64_t)hash.high64, (uint64_t)hash.low64);
    return STATUS_OK;
}

// The file is examined before its weights take any room.
static Status upload(Reading *reading, Tenant *tenant, const char *name) {
    const Network *network = reading->network;
    Load *load = &reading->load;
    Contents contents;
    TRY(contents_upload(tenant, &(ValueType){DATATYPE_UINT8, shape_vector(reading->skeleton.size)},
                        reading->skeleton.data, &contents));
    const Status status =
        model_file_create(tenant, &load->terms, &contents, reading->network, &load->file);
    buffer_release(contents.buffer);
    TRY(status);
    TRY(file_examine(load->file));
    for (size_t i = 0; i < network->weight_count; i++) {
        const WeightName weight = weight_name(name, network->tensors[i].name);
        TRY(contents_upload(tenant, &network->tensors[i].type, weight_at(reading, i)->data,
                            &contents));
        TRY(collection_add(&reading->data, (NamedTensor){weight.text, contents}));
    }
    buffer_retain(load->file->skeleton.buffer);
    return collection_add(&reading->data,
                          (NamedTensor){load->terms.digest.text, load->file->skeleton});
}

static Status read_and_load(Reading *reading, Context *context, const char *name,
                            const OnnxSource *source, ModelView view) {
    Load *load = &reading->load;
    const ModelEdit edit = {load_locked, load, .view = view};
    TRY(onnx_read(source, reading->data.meter, &reading->onnx));
    TRY(network_create(reading->onnx, load->terms.precision, &reading->network));
    TRY(write_skeleton(reading));
    TRY(compute_digest(reading, &load->terms));
    const Status status = model_edit(context, &(Entry){ENTRY_LOAD_MODEL, name}, edit);
    if (!load->needs_file) return status;
    TRY(upload(reading, context->tenant, name));
    const Entry entry = collection_entry(&reading->data, ENTRY_LOAD_MODEL, name);
    return model_edit(context, &entry, edit);
}

Status model_load(Context *context, const char *name, const OnnxSource *source,
                  const LoadOptions *options, Meter meter, ModelView view) {
    TRY(model_check_name(context->tenant, name));
    Reading reading = {
        .skeleton.meter = meter,
        .data.meter = meter,
        .load = {{.precision = options->precision, .runs_alone = options->runs_alone},
                 options->keep,
                 options->least_version,
                 options->is_from_repository}};
    const Status status = read_and_load(&reading, context, name, source, view);
    context_drop_draft(context);
    model_file_release(reading.load.file);
    collection_free(&reading.data);
    text_free(&reading.skeleton);
    network_release(reading.network);
    onnx_free(reading.onnx);
    return status;
}

static Status read_logged_file(Tenant *tenant, const Entry *entry, Load *load) {
    const size_t weight_count = entry->tensor_count - 1;
    TRY(model_file_read(tenant, &load->terms, &entry->tensors[weight_count].contents, &load->file));
    if (load->file && load->file->network->weight_count == weight_count) return STATUS_OK;
    return fail(STATUS_BAD_DATA, "its weights are not its file's");
}

Status model_load_logged(Context *context, const Entry *entry, const FileTerms *terms,
                         const ModelTerms *logged) {
    Load load = {*terms};
    Status status =
        entry->tensor_count > 0 ? read_logged_file(context->tenant, entry, &load) : STATUS_OK;
    if (status == STATUS_OK)
        status = model_edit(context, entry, (ModelEdit){load_locked, &load, logged});
    model_file_release(load.file);
    return status;
}
