// Calls, steps and programs: one request, made of the caller's JSON and the caller's tensors.
#include "clients/c/json_print.h"
#include "clients/c/reply.h"
#include "protocol/name.h"

#include <stdlib.h>
#include <string.h>

// A body up to this size is copied together, so that it leaves in one packet with its headers.
enum { LARGEST_JOINED_BODY = 64 << 10 };

typedef struct {
    TensordRequest request;
    const TensordTensor *inputs;
    size_t count;
    JsonDocument document;
    Text json;
    Piece *pieces; // the JSON, and then each input's data
} Call;

static Status print_input(Text *json, const TensordTensor *input, Piece *piece) {
    TRY(name_check(input->name ? input->name : ""));
    json_print_key(json, input->name);
    if (input->resident) {
        text_append_quoted(json, input->resident);
        return name_check(input->resident);
    }
    Shape shape;
    TRY(tensor_check(input, &shape));
    *piece = (Piece){input->data, shape_bytes(&shape, (Datatype)input->datatype)};
    text_printf(json,
                "{\"datatype\":\"%s\",\"shape\":%s,\"parameters\":{\"binary_data_size\":%zu}}",
                datatype_name((Datatype)input->datatype), shape_text(&shape).text, piece->size);
    return STATUS_OK;
}

static Status print_inputs(Call *call) {
    json_t *written = json_member(call->document.root, "inputs");
    text_append_string(&call->json, "{\"inputs\":{");
    TRY(status_about(json_print_members(&call->json, &call->document, written), "key", "inputs"));
    for (size_t i = 0; i < call->count; i++)
        TRY(print_input(&call->json, &call->inputs[i], &call->pieces[i + 1]));
    text_append_string(&call->json, "}");
    return STATUS_OK;
}

static Status print_parameters(Call *call) {
    json_t *parameters = json_member(call->document.root, "parameters");
    if (parameters && !json_is_object(parameters))
        return fail(STATUS_BAD_REQUEST, "\"parameters\" must be an object");
    text_append_string(&call->json, ",\"parameters\":{");
    TRY(json_print_members(&call->json, &call->document, parameters));
    if (!json_object_get(parameters, "binary_data_output")) {
        json_print_key(&call->json, "binary_data_output");
        text_append_string(&call->json, "true");
    }
    text_append_string(&call->json, "}");
    return STATUS_OK;
}

static Status print_request(Call *call, const char *given) {
    if (given) TRY(json_document_parse(&call->document, given, strlen(given)));
    json_t *root = call->document.root;
    if (root && !json_is_object(root)) return fail(STATUS_BAD_JSON, "the JSON must be an object");
    TRY(print_inputs(call));
    TRY(print_parameters(call));
    json_object_del(root, "inputs");
    json_object_del(root, "parameters");
    TRY(json_print_members(&call->json, &call->document, root));
    text_append_string(&call->json, "}");
    return text_status(&call->json);
}

static Status join_pieces(Call *call, Message *message) {
    for (size_t i = 1; i <= call->count; i++)
        text_append(&call->json, call->pieces[i].bytes, call->pieces[i].size);
    message->piece_count = 0;
    message->request.bytes = call->json.data;
    message->request.size = call->json.size;
    return text_status(&call->json);
}

static Status send_call(Connection *connection, Call *call, Reply **reply) {
    char length[64];
    snprintf(length, sizeof length, JSON_LENGTH_HEADER ": %zu", call->json.size);
    const char *const headers[] = {length, NULL};
    call->pieces[0] = (Piece){call->json.data, call->json.size};
    Message message = {call->request, call->pieces, call->count + 1};
    message.request.headers = headers;
    if (message_body_size(&message) <= LARGEST_JOINED_BODY) TRY(join_pieces(call, &message));
    Status status = message_send(connection, &message);
    if (status == STATUS_OK) status = reply_create(connection, &message, reply);
    message_free(&message);
    TRY(status);
    return connection_check_reply(connection, reply_read_outputs(*reply));
}

static TensordStatus infer(Tensord *client, Call call, const char *json, TensordReply **result) {
    Reply *reply = NULL;
    call.pieces = calloc(call.count + 1, sizeof *call.pieces);
    Status status = call.pieces ? print_request(&call, json) : fail_out_of_host_memory();
    if (status == STATUS_OK) status = send_call(client->connections, &call, &reply);
    json_document_free(&call.document);
    text_free(&call.json);
    free(call.pieces);
    return reply_conclude(client, status, reply, result);
}

TensordStatus tensord_call(Tensord *client, const char *model, const TensordTensor *inputs,
                           size_t count, const char *json, TensordReply **reply) {
    const Call call = {{"POST", "/v2/models/{name}/infer", model}, inputs, count};
    return infer(client, call, json, reply);
}

TensordStatus tensord_step(Tensord *client, const char *optimizer, const TensordTensor *gradients,
                           size_t count, const char *json, TensordReply **reply) {
    const Call call = {{"POST", "/v2/optimizers/{name}/step", optimizer}, gradients, count};
    return infer(client, call, json, reply);
}

TensordStatus tensord_run(Tensord *client, const TensordTensor *inputs, size_t count,
                          const char *json, TensordReply **reply) {
    return infer(client, (Call){{"POST", "/v2/run"}, inputs, count}, json, reply);
}

TensordStatus tensord_flush(Tensord *client, const char *optimizer, const char *json,
                            TensordReply **reply) {
    return infer(client, (Call){{"POST", "/v2/optimizers/{name}/flush", optimizer}}, json, reply);
}
