// Reading a resident tensor. The first request asks for one stripe, which is all of a small tensor
// and tells the size of a large one.
#include "clients/c/reply.h"
#include "clients/c/stripes.h"

static Status add_described_tensor(const Connection *connection, Reply *reply, const char *name) {
    Datatype datatype = DATATYPE_NONE;
    Shape shape;
    TRY(datatype_parse(transport_header(connection, "Tensor-Datatype"), &datatype));
    TRY(shape_parse(transport_header(connection, "Tensor-Shape"), &shape));
    return reply_add_tensor(reply, name, datatype, &shape, NULL);
}

static Status begin(Connection *connection, const char *name, bool is_whole, Reply **reply) {
    char range[64];
    snprintf(range, sizeof range, "Range: bytes=0-%d", STRIPE_BYTES - 1);
    const char *const headers[] = {is_whole ? NULL : range, NULL};
    Message message = {{"GET", TENSOR_PATH "?format=raw", name, .headers = headers}};
    Status status = message_send(connection, &message);
    if (status == STATUS_OK) status = reply_create(connection, &message, reply);
    message_free(&message);
    TRY(status);
    text_free(&(*reply)->binary);
    (*reply)->binary = (*reply)->body;
    (*reply)->body = (Text){0};
    return connection_check_reply(connection, add_described_tensor(connection, *reply, name));
}

static Status download(Tensord *client, const char *name, bool is_whole, Reply **reply) {
    TRY(begin(client->connections, name, is_whole, reply));
    TensordTensor *tensor = (*reply)->tensors;
    Text *data = &(*reply)->binary;
    const size_t size = tensord_bytes(tensor);
    if (data->size != size && (data->size != STRIPE_BYTES || size < STRIPE_BYTES))
        return connection_check_reply(client->connections,
                                      fail(STATUS_BAD_DATA, "its data does not fit its shape"));
    if (!text_reserve(data, size - data->size)) return fail_out_of_host_memory();
    tensor->data = data->data;
    if (data->size == size) return STATUS_OK;
    return stripes_download(client, name, (*reply)->etag, data->data, size);
}

TensordStatus tensord_get(Tensord *client, const char *name, TensordReply **reply) {
    Connection *connection = client->connections;
    Reply *received = NULL;
    Status status = download(client, name, client->options.connections == 1, &received);
    // An empty tensor has no range, and only one request can read one that keeps changing.
    if (connection_take_refusal(connection, 416) || connection_take_refusal(connection, 412)) {
        tensord_free((TensordReply *)received);
        received = NULL;
        status = download(client, name, true, &received);
    }
    return reply_conclude(client, status, received, reply);
}
