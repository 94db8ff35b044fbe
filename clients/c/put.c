// Storing and deleting a resident tensor.
#include "clients/c/reply.h"
#include "clients/c/stripes.h"
#include "protocol/number_text.h"

#include <string.h>

// An upload whose client has died leaves nothing behind after this long.
#define STAGING_TTL "600"

typedef struct {
    const TensordTensor *tensor;
    const char *datatype;
    ShapeText shape;
    size_t bytes;
} Put;

static Status put_whole(Connection *connection, const Put *put, const TensordPutOptions *options) {
    char ttl[MAX_NUMBER_TEXT + 1];
    *number_print_double(ttl, options->ttl) = '\0';
    const char *const query[] = {
        "format", "raw",           "datatype", put->datatype,
        "shape",  put->shape.text, "ttl",      options->ttl != 0 ? ttl : NULL,
        NULL};
    const char *const headers[] = {options->if_absent ? "If-None-Match: *" : NULL, NULL};
    return message_send_only(
        connection, &(TensordRequest){"PUT", TENSOR_PATH, put->tensor->name, query, headers,
                                      .bytes = put->tensor->data, .size = put->bytes});
}

static Status publish(Connection *connection, const char *staging, const char *name) {
    Text json = {0};
    text_append_string(&json, "{\"to\":");
    text_append_quoted(&json, name);
    text_append_string(&json, "}");
    Status status = text_status(&json);
    if (status == STATUS_OK)
        status = message_send_only(
            connection, &(TensordRequest){"POST", TENSOR_PATH "/move", staging, .json = json.data});
    text_free(&json);
    return status;
}

// The failure that led here stays the one that is reported.
static void discard(Connection *connection, const char *staging) {
    const Verdict verdict = connection->verdict;
    if (verdict.status == TENSORD_NO_REPLY || verdict.status == TENSORD_EPOCH_CHANGED) return;
    char message[STATUS_MESSAGE_SIZE];
    snprintf(message, sizeof message, "%s", status_message());
    message_send_only(connection, &(TensordRequest){"DELETE", TENSOR_PATH, staging});
    connection->verdict = verdict;
    status_set_message("%s", message);
}

// Fills a tensor under a name of its own and then moves it, so that nobody sees a part.
static Status put_striped(Tensord *client, const Put *put) {
    Connection *connection = client->connections;
    char staging[sizeof(UniqueId) + 16];
    snprintf(staging, sizeof staging, ".upload-%s", client_unique_id(client).text);
    const char *const query[] = {"datatype", put->datatype, "shape", put->shape.text, NULL};
    TRY(message_send_only(
        connection,
        &(TensordRequest){"PUT", TENSOR_PATH "?fill=0&ttl=" STAGING_TTL, staging, query}));
    Status status = stripes_upload(client, staging, put->tensor->data, put->bytes);
    if (status == STATUS_OK) status = publish(connection, staging, put->tensor->name);
    if (status != STATUS_OK) discard(connection, staging);
    return status;
}

static Status put_tensor(Tensord *client, const TensordTensor *tensor,
                         const TensordPutOptions *options) {
    Shape shape;
    TRY(tensor_check(tensor, &shape));
    const Datatype datatype = (Datatype)tensor->datatype;
    const Put put = {tensor, datatype_name(datatype), shape_dims_text(&shape),
                     shape_bytes(&shape, datatype)};
    // A move can neither test its target nor keep a time to live.
    if (put.bytes >= SMALLEST_STRIPED && client->options.connections > 1 && !options->if_absent &&
        options->ttl == 0) {
        const Status status = put_striped(client, &put);
        // The daemon stages each stripe, so a tensor that just fits must go in one piece.
        if (!connection_take_refusal(client->connections, 507)) return status;
    }
    return put_whole(client->connections, &put, options);
}

TensordStatus tensord_put(Tensord *client, const TensordTensor *tensor,
                          const TensordPutOptions *options) {
    return client_conclude(client,
                           put_tensor(client, tensor, options ? options : &(TensordPutOptions){0}));
}

TensordStatus tensord_delete(Tensord *client, const char *name) {
    return tensord_request(client, &(TensordRequest){"DELETE", TENSOR_PATH, name}, NULL);
}
