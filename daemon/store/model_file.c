#include "daemon/store/model_file.h"

#include "daemon/onnx/adaptation.h"
#include "daemon/store/transfer.h"

#include <stdlib.h>

Status contents_upload(Tenant *tenant, const ValueType *type, const void *bytes,
                       Contents *contents) {
    const size_t size = type_bytes(type);
    *contents = (Contents){NULL, type->datatype, type->shape};
    TRY(buffer_create(tenant, size, &contents->buffer));
    Upload upload;
    Status status = upload_open(&upload, tenant->device, contents->buffer->data, size);
    if (status == STATUS_OK) status = upload_write(&upload, bytes, size);
    if (status == STATUS_OK) status = upload_finish(&upload);
    upload_close(&upload);
    if (status == STATUS_OK) return STATUS_OK;
    buffer_release(contents->buffer);
    contents->buffer = NULL;
    return status;
}

static Status upload_constants(ModelFile *file) {
    const Network *network = file->network;
    TRY(frozen_create(file->tenant, network->tensor_count - network->weight_count,
                      &file->constants));
    for (size_t i = network->weight_count; i < network->tensor_count; i++) {
        Contents contents;
        TRY(contents_upload(file->tenant, &network->tensors[i].type, network->tensors[i].constant,
                            &contents));
        const Status status = frozen_add(file->constants, NULL, &contents);
        buffer_release(contents.buffer);
        TRY(status);
    }
    return STATUS_OK;
}

static Status create(Tenant *tenant, const FileTerms *terms, const Contents *skeleton,
                     Network *network, ModelFile **file) {
    ModelFile *created = *file = malloc(sizeof *created);
    if (!created) return fail_out_of_host_memory();
    *created = (ModelFile){1, tenant, 0, *terms, *skeleton, network_retain(network)};
    buffer_retain(skeleton->buffer);
    TRY(function_create_for_network(network, &created->function));
    const size_t bytes = sizeof *created + network->bytes + function_bytes(created->function);
    TRY(tenant_charge_host(tenant, bytes));
    created->charged = bytes;
    return STATUS_OK;
}

Status model_file_create(Tenant *tenant, const FileTerms *terms, const Contents *skeleton,
                         Network *network, ModelFile **file) {
    TRY(create(tenant, terms, skeleton, network, file));
    return upload_constants(*file);
}

Status model_file_adapt(ModelFile *base, FrozenTensors *weights, const Adaptation *adaptation,
                        ModelFile **file) {
    Network *network = NULL;
    TRY(network_adapt(adaptation, &network));
    const Status status = create(base->tenant, &base->terms, &base->skeleton, network, file);
    network_release(network);
    TRY(status);
    (*file)->constants = frozen_retain(base->constants);
    (*file)->base = model_file_retain(base);
    (*file)->base_weights = frozen_retain(weights);
    return STATUS_OK;
}

static Status download(const Buffer *buffer, Text *text) {
    return download_to(sink_to_text(text), buffer->tenant->device, buffer->data, buffer->bytes);
}

Status model_file_read(Tenant *tenant, const FileTerms *terms, const Contents *skeleton,
                       ModelFile **file) {
    Text bytes = {0};
    OnnxFile *onnx = NULL;
    Network *network = NULL;
    Status status = download(skeleton->buffer, &bytes);
    const OnnxSource source = {{bytes.data, bytes.size}, .is_skeleton = true};
    if (status == STATUS_OK) status = onnx_read(&source, (Meter){0}, &onnx);
    if (status == STATUS_OK) status = network_create(onnx, terms->precision, &network);
    if (status == STATUS_OK) status = model_file_create(tenant, terms, skeleton, network, file);
    network_release(network);
    onnx_free(onnx);
    text_free(&bytes);
    return status;
}

Status model_file_read_skeleton(const ModelFile *file, Text *text) {
    return download(file->skeleton.buffer, text);
}

ModelFile *model_file_retain(ModelFile *file) {
    if (file) file->references++;
    return file;
}

static void destroy(ModelFile *file) {
    // They would keep its network, which nobody pays for any more.
    cache_forget(&file->tenant->cache, MODEL_CALLERS_GROUP);
    stored_function_release(file->tenant, file->function);
    frozen_release(file->constants);
    frozen_release(file->base_weights);
    network_release(file->network);
    buffer_release(file->skeleton.buffer);
    tenant_refund_host(file->tenant, file->charged);
    free(file);
}

void model_file_release(ModelFile *file) {
    while (file && --file->references == 0) {
        ModelFile *base = file->base;
        destroy(file);
        file = base;
    }
}

Function *stored_function_retain(Function *function) {
    if (function) function->references++;
    return function;
}

void stored_function_release(Tenant *tenant, Function *function) {
    if (!function || --function->references > 0) return;
    cache_forget(&tenant->cache, function->serial);
    function_destroy(function);
}
