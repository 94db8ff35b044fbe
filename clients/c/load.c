// Loading an ONNX file. With external data, the body is a JSON list of its files, then the model,
// and then those files.
#include "clients/c/reply.h"
#include "protocol/onnx_folder.h"

#include <stdlib.h>

typedef struct {
    OnnxFolder folder;
    Text listing;
    Piece *pieces;
    size_t piece_count;
} Load;

static Status compose(Load *load) {
    const OnnxSource *source = &load->folder.source;
    load->pieces = calloc(source->external_count + 2, sizeof *load->pieces);
    if (!load->pieces) return fail_out_of_host_memory();
    if (source->external_count > 0) {
        text_append_string(&load->listing, "{\"external\":[");
        for (size_t i = 0; i < source->external_count; i++) {
            text_separate(&load->listing);
            text_append_string(&load->listing, "{\"name\":");
            text_append_quoted(&load->listing, source->external[i].name);
            text_printf(&load->listing, ",\"size\":%zu}", source->external[i].size);
        }
        text_append_string(&load->listing, "]}");
        load->pieces[load->piece_count++] = (Piece){load->listing.data, load->listing.size};
    }
    load->pieces[load->piece_count++] = (Piece){source->model.bytes, source->model.size};
    for (size_t i = 0; i < source->external_count; i++)
        load->pieces[load->piece_count++] =
            (Piece){source->external[i].bytes, source->external[i].size};
    return text_status(&load->listing);
}

static Status send_load(Connection *connection, const char *model, const Load *load,
                        const TensordLoadOptions *options, Reply **reply) {
    char keep[16];
    char length[64];
    snprintf(keep, sizeof keep, "%d", options->keep);
    snprintf(length, sizeof length, JSON_LENGTH_HEADER ": %zu", load->listing.size);
    const char *const query[] = {
        "precision", options->precision,          "batching", options->no_batching ? "false" : NULL,
        "keep",      options->keep ? keep : NULL, NULL};
    const char *const headers[] = {load->listing.size > 0 ? length : NULL, NULL};
    Message message = {{"PUT", "/v2/models/{name}?format=onnx", model, query, headers},
                       load->pieces,
                       load->piece_count};
    Status status = message_send(connection, &message);
    if (status == STATUS_OK) status = reply_create(connection, &message, reply);
    message_free(&message);
    return status;
}

TensordStatus tensord_load(Tensord *client, const char *model, const char *path,
                           const TensordLoadOptions *options, TensordReply **reply) {
    const TensordLoadOptions given = options ? *options : (TensordLoadOptions){0};
    Load load = {.folder.source.model = {given.bytes, given.size}};
    Reply *answer = NULL;
    Status status = STATUS_OK;
    if (path)
        status = status_about(onnx_folder_read(&load.folder, path, (Meter){0}), "file", path);
    else if (!given.bytes)
        status = fail(STATUS_BAD_PARAMETER, "a model needs a path or its bytes");
    if (status == STATUS_OK) status = compose(&load);
    if (status == STATUS_OK) status = send_load(client->connections, model, &load, &given, &answer);
    onnx_folder_free(&load.folder);
    text_free(&load.listing);
    free(load.pieces);
    return reply_conclude(client, status, answer, reply);
}
