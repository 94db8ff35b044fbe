// The reply that a caller gets, and the public description of a tensor.
#pragma once

#include "clients/c/message.h"
#include "protocol/shape.h"

typedef struct {
    TensordReply visible;
    TensordTensor *tensors;
    const TensordTensor **by_name; // the same, sorted; NULL if there are few
    Text body;
    Text binary;
    char etag[MAX_HEADER_VALUE];
    void **blocks; // whatever else it points to
    size_t block_count;
} Reply;

// Takes what the message received.
Status reply_create(const Connection *connection, Message *message, Reply **reply);
// Memory that lasts as long as the reply, or NULL.
void *reply_allocate(Reply *reply, size_t size);
Status reply_add_tensor(Reply *reply, const char *name, Datatype datatype, const Shape *shape,
                        const void *data);
// Makes tensors of an inference reply's outputs.
Status reply_read_outputs(Reply *reply);

// Ends a public call that has a reply.
TensordStatus reply_conclude(Tensord *client, Status status, Reply *reply, TensordReply **result);

// Checks a tensor that is to be sent.
Status tensor_check(const TensordTensor *tensor, Shape *shape);
