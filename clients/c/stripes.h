// Moves a large tensor in ranges, over several connections and in as many threads.
#pragma once

#include "clients/c/message.h"

enum { STRIPE_BYTES = 16 << 20, SMALLEST_STRIPED = 64 << 20 };

#define TENSOR_PATH "/v2/tensors/{name}"

// Overwrites the resident tensor, range by range.
Status stripes_upload(Tensord *client, const char *name, const char *data, size_t size);

// Reads all but the first stripe of the version that has this ETag.
Status stripes_download(Tensord *client, const char *name, const char *etag, char *data,
                        size_t size);
