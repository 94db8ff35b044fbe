#include "clients/c/reply.h"

#include "protocol/array.h"
#include "protocol/name.h"

#include <string.h>

_Static_assert(+TENSORD_MAX_RANK == MAX_RANK && +TENSORD_BOOL == DATATYPE_BOOL &&
                   +TENSORD_INT8 == DATATYPE_INT8 && +TENSORD_FP64 == DATATYPE_FP64,
               "the public constants are the protocol's");

enum { MOST_SCANNED = 32 }; // tensors, by tensord_find()

Status reply_create(const Connection *connection, Message *message, Reply **reply) {
    *reply = malloc(sizeof **reply);
    if (!*reply) return fail_out_of_host_memory();
    **reply = (Reply){.body = message->body, .binary = message->binary};
    message->body = message->binary = (Text){0};
    snprintf((*reply)->etag, sizeof(*reply)->etag, "%s", transport_header(connection, "ETag"));
    return STATUS_OK;
}

void *reply_allocate(Reply *reply, size_t size) {
    void **blocks = (void **)array_grow((void *)reply->blocks, reply->block_count, sizeof *blocks);
    if (!blocks) return NULL;
    reply->blocks = blocks;
    return blocks[reply->block_count++] = malloc(max_size(size, 1));
}

Status reply_add_tensor(Reply *reply, const char *name, Datatype datatype, const Shape *shape,
                        const void *data) {
    char *own_name = reply_allocate(reply, strlen(name) + 1);
    if (!own_name) return fail_out_of_host_memory();
    memcpy(own_name, name, strlen(name) + 1);
    TensordTensor *tensors = array_grow(reply->tensors, reply->visible.count, sizeof *tensors);
    if (!tensors) return fail_out_of_host_memory();
    reply->tensors = tensors;
    TensordTensor *tensor = &tensors[reply->visible.count++];
    *tensor = (TensordTensor){own_name, (TensordDatatype)datatype, shape->rank, .data = data};
    memcpy(tensor->shape, shape->dims, sizeof tensor->shape);
    return STATUS_OK;
}

static int compare_names(const void *a, const void *b) {
    return strcmp((*(const TensordTensor *const *)a)->name,
                  (*(const TensordTensor *const *)b)->name);
}

// Finding each of many tensors would otherwise take quadratic time. Without memory, it does.
static void sort_by_name(Reply *reply) {
    const size_t count = reply->visible.count;
    if (count <= MOST_SCANNED) return;
    reply->by_name = (const TensordTensor **)calloc(count, sizeof *reply->by_name);
    if (!reply->by_name) return;
    for (size_t i = 0; i < count; i++) reply->by_name[i] = &reply->tensors[i];
    qsort((void *)reply->by_name, count, sizeof *reply->by_name, compare_names);
}

TensordStatus reply_conclude(Tensord *client, Status status, Reply *reply, TensordReply **result) {
    const bool is_handed_over = status == STATUS_OK && reply && result;
    if (is_handed_over) {
        reply->visible.tensors = reply->tensors;
        reply->visible.body = reply->body.data ? reply->body.data : "";
        reply->visible.size = reply->body.size;
        reply->visible.etag = reply->etag;
        sort_by_name(reply);
    }
    if (result) *result = is_handed_over ? &reply->visible : NULL;
    if (!is_handed_over) tensord_free((TensordReply *)reply);
    return client_conclude(client, status);
}

const TensordTensor *tensord_find(const TensordReply *reply, const char *name) {
    const TensordTensor **sorted =
        reply->count > MOST_SCANNED ? ((const Reply *)reply)->by_name : NULL;
    if (sorted) {
        const TensordTensor *const wanted = &(TensordTensor){name};
        sorted = (const TensordTensor **)bsearch((const void *)&wanted, (const void *)sorted,
                                                 reply->count, sizeof *sorted, compare_names);
        return sorted ? *sorted : NULL;
    }
    for (size_t i = 0; i < reply->count; i++)
        if (strcmp(reply->tensors[i].name, name) == 0) return &reply->tensors[i];
    return NULL;
}

void tensord_free(TensordReply *reply) {
    Reply *whole = (Reply *)reply;
    if (!whole) return;
    for (size_t i = 0; i < whole->block_count; i++) free(whole->blocks[i]);
    free((void *)whole->blocks);
    free(whole->tensors);
    free((void *)whole->by_name);
    text_free(&whole->body);
    text_free(&whole->binary);
    free(whole);
}

TensordStatus tensord_request(Tensord *client, const TensordRequest *request,
                              TensordReply **reply) {
    Message message = {*request};
    Reply *received = NULL;
    Status status = message_send(client->connections, &message);
    if (status == STATUS_OK) status = reply_create(client->connections, &message, &received);
    if (status == STATUS_OK && received->binary.size > 0) {
        text_append(&received->body, received->binary.data, received->binary.size);
        status = text_status(&received->body);
    }
    message_free(&message);
    return reply_conclude(client, status, received, reply);
}

static Status read_layout(const TensordTensor *tensor, Shape *shape) {
    if (tensor->datatype < TENSORD_BOOL || tensor->datatype > TENSORD_FP64)
        return fail(STATUS_BAD_DATATYPE, "it has no valid datatype");
    if (tensor->rank < 0 || tensor->rank > MAX_RANK)
        return fail(STATUS_BAD_SHAPE, "its rank is %d, and must be 0 to %d", tensor->rank,
                    MAX_RANK);
    *shape = (Shape){0};
    for (int i = 0; i < tensor->rank; i++) TRY(shape_append(shape, (int64_t)tensor->shape[i]));
    return STATUS_OK;
}

Status tensor_check(const TensordTensor *tensor, Shape *shape) {
    TRY(name_check(tensor->name ? tensor->name : ""));
    Status status = read_layout(tensor, shape);
    if (status == STATUS_OK && !tensor->data && shape_count(shape) > 0)
        status = fail(STATUS_BAD_DATA, "it has no data");
    return status_about(status, "tensor", tensor->name);
}

size_t tensord_bytes(const TensordTensor *tensor) {
    Shape shape;
    if (read_layout(tensor, &shape) != STATUS_OK) return 0;
    return shape_bytes(&shape, (Datatype)tensor->datatype);
}
