// Brings in the data that comes with a request. Small inputs are packed together on the host, and
// reach the device in one copy. A large one gets a buffer, and goes there while it arrives.
#pragma once

#include "daemon/job/binding.h"
#include "daemon/store/context.h"
#include "daemon/store/region.h"

enum { PACKED_INPUT_BYTES = LANE_STAGING_BYTES / 4 };

typedef struct {
    const Input *input;
    Region *region;
    Buffer *buffer; // NULL if it is packed, or read where it lies in its region
    bool is_packed;
    size_t packed_offset;
} Feed;

// Zero is a closed one.
typedef struct {
    bool may_be_logged; // the caller's to set before it opens them
    Tenant *tenant;
    Feed *items; // in the order of the binding's `fed`
    size_t count;
    char *packed;
    size_t packed_bytes;
    size_t filling; // the feed that `upload` takes binary data for
    Upload upload;
    NamedTensor *data; // of each, if they may be logged
} Feeds;

// The inputs have their types. `binary_bytes` is how much binary data will come, or UNKNOWN_SIZE.
// Close the feeds whatever the result.
Status feeds_open(Feeds *feeds, const Context *context, const Binding *binding,
                  size_t binary_bytes);
// In place of that, for data that is on the device already. It gives the inputs their types.
Status feeds_adopt(Feeds *feeds, const Context *context, const Binding *binding,
                   const NamedTensor *tensors, size_t count);
// Takes the binary data, in pieces.
Status feeds_write(Feeds *feeds, const char *bytes, size_t count);
// In place of one input's, for a caller that has put it at the feed's address.
Status feeds_skip(Feeds *feeds);
// Once the request is whole. Only now is shared memory read.
Status feeds_finish(Feeds *feeds);
void feeds_close(Feeds *feeds);

// Where a feed is on the device, if the packed ones are at `packed`.
char *feed_address(const Feed *feed, char *packed);
