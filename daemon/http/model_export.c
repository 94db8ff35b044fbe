// A version as an ONNX file. Its weights leave the device while the reply is sent.
#include "daemon/http/model_routes.h"

#include "daemon/http/routes.h"
#include "daemon/service/models.h"
#include "daemon/store/adapter_weights.h"
#include "protocol/onnx_export.h"

#include <stdlib.h>

static Status splice_weights(Body *body, const Text *text, const OnnxGap *gaps, size_t count,
                             const FrozenTensors *weights) {
    size_t written = 0;
    for (size_t i = 0; i < count; written = gaps[i++].position) {
        text_append(&body->text, text->data + written, gaps[i].position - written);
        TRY(body_splice(body, (Splice){weights->items[i].buffer, 0, gaps[i].bytes}));
    }
    text_append(&body->text, text->data + written, text->size - written);
    return text_status(&body->text);
}

static Status write_file(Body *body, const ModelLink *link) {
    const Network *network = link->file->network;
    const size_t count = network->weight_count;
    OnnxGap *gaps = calloc(count + 1, sizeof *gaps);
    if (!gaps) return fail_out_of_host_memory();
    for (size_t i = 0; i < count; i++)
        gaps[i] = (OnnxGap){network->tensors[i].initializer, type_bytes(&network->tensors[i].type)};
    Text skeleton = {.meter = body->text.meter};
    Text text = {.meter = body->text.meter};
    Status status = model_file_read_skeleton(link->file, &skeleton);
    if (status == STATUS_OK)
        status = onnx_write_around((OnnxBlob){skeleton.data, skeleton.size}, gaps, count, &text);
    if (status == STATUS_OK) status = splice_weights(body, &text, gaps, count, link->weights);
    text_free(&skeleton);
    text_free(&text);
    free(gaps);
    return status;
}

static Status write_version(Body *body, const ModelLink *link) {
    if (!link->file->base) return write_file(body, link);
    ModelLink merged = {link->file->base};
    Status status = status_at(adapter_weights_merge(link, &merged.weights), "merging the adapter");
    if (status == STATUS_OK) status = write_file(body, &merged);
    frozen_release(merged.weights);
    return status;
}

Status model_export(Exchange *exchange) {
    FoundModel found = {0};
    TRY(model_find(exchange->context.tenant, exchange->name, exchange->version, &found));
    reply_text(exchange);
    exchange->reply.content_type = CONTENT_BYTES;
    const Status status =
        found.version && !found.version->program
            ? write_version(&exchange->reply.body, found.version->linkage.links)
            : fail(STATUS_BAD_REQUEST, "\"%s\" was not loaded from an ONNX file", exchange->name);
    found_model_release(&found);
    return status;
}
