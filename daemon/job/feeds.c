#include "daemon/job/feeds.h"

#include <stdlib.h>

static bool is_binary(const Feed *feed) {
    return feed->input->given->source == SOURCE_BINARY;
}

static size_t bytes_of(const Feed *feed) {
    return type_bytes(&feed->input->type);
}

static Status check_binary_size(const Feeds *feeds, size_t binary_bytes) {
    size_t described = 0;
    for (const Feed *feed = feeds->items; feed < feeds->items + feeds->count; feed++)
        if (is_binary(feed) &&
            __builtin_add_overflow(described, feed->input->given->binary_size, &described))
            return fail(STATUS_TOO_LARGE, "the inputs' \"binary_data_size\" add up to over 2^64");
    if (binary_bytes == UNKNOWN_SIZE || binary_bytes == described) return STATUS_OK;
    return fail(STATUS_BAD_REQUEST,
                "the inputs' \"binary_data_size\" add up to %zu, and %zu bytes follow the JSON "
                "(whose length is in Inference-Header-Content-Length)",
                described, binary_bytes);
}

// A step's gradients lie in few regions, and neighbours mostly in the same.
static Status find_region(const Context *context, Feed *feed, const Feed *previous) {
    const SharedRange *range = &feed->input->given->shared;
    if (!previous || !previous->region || previous->input->given->shared.region != range->region)
        return region_find_range(context, range, &feed->region);
    feed->region = region_retain(previous->region);
    return region_check(feed->region, range->offset, range->bytes);
}

static Status check_source(const Context *context, Feed *feed, const Feed *previous) {
    const RequestInput *given = feed->input->given;
    const ValueType *type = &feed->input->type;
    if (given->source == SOURCE_SHARED) TRY(find_region(context, feed, previous));
    if (given->source == SOURCE_NUMBERS) return STATUS_OK;
    return shape_check_bytes(&type->shape, type->datatype, request_input_bytes(given));
}

// Kernels read a client's CUDA memory where it lies, if it is aligned to its elements. A product's
// bits may depend on any alignment below a packed input's, which a replay would not have.
static bool is_read_in_place(const Feeds *feeds, const Feed *feed) {
    const size_t alignment =
        feeds->may_be_logged ? packed_bytes(1) : datatype_size(feed->input->type.datatype);
    return feed->region && feed->region->kind == REGION_CUDA &&
           feed->input->given->shared.offset % alignment == 0;
}

static Status give_memory(Feeds *feeds, Feed *feed) {
    const size_t bytes = packed_bytes(bytes_of(feed));
    feed->is_packed = bytes <= PACKED_INPUT_BYTES - feeds->packed_bytes;
    if (!feed->is_packed) return buffer_create(feeds->tenant, bytes_of(feed), &feed->buffer);
    feed->packed_offset = feeds->packed_bytes;
    feeds->packed_bytes += bytes;
    return STATUS_OK;
}

char *feed_address(const Feed *feed, char *packed) {
    if (feed->is_packed) return packed + feed->packed_offset;
    return feed->buffer ? feed->buffer->data
                        : feed->region->data + feed->input->given->shared.offset;
}

static Status open_upload(Feeds *feeds, const Feed *feed) {
    return upload_open(&feeds->upload, feed->is_packed ? NULL : feeds->tenant->device,
                       feed_address(feed, feeds->packed), bytes_of(feed));
}

// Its file may have shrunk while the body arrived.
static Status read_region(const Feeds *feeds, const Feed *feed) {
    const size_t offset = feed->input->given->shared.offset;
    TRY(region_check(feed->region, offset, bytes_of(feed)));
    return region_read(feed->region, offset, feed_address(feed, feeds->packed), bytes_of(feed),
                       !feed->is_packed);
}

static Status read_numbers(Feeds *feeds, const Feed *feed) {
    const RequestInput *given = feed->input->given;
    const ValueType *type = &feed->input->type;
    TRY(open_upload(feeds, feed));
    TRY(given->numbers.read(&given->numbers, type->datatype, shape_count(&type->shape),
                            upload_sink(&feeds->upload)));
    return upload_finish(&feeds->upload);
}

// Opens the upload for the first feed from `filling` on that takes any binary data.
static Status await_binary_data(Feeds *feeds) {
    for (; feeds->filling < feeds->count; feeds->filling++) {
        const Feed *feed = &feeds->items[feeds->filling];
        if (is_binary(feed) && bytes_of(feed) > 0) return open_upload(feeds, feed);
    }
    return STATUS_OK;
}

static Status about(Status status, const Feed *feed) {
    return status_about(status, "input", feed->input->name);
}

static Status list_data(Feeds *feeds) {
    feeds->data = calloc(feeds->count, sizeof *feeds->data);
    if (!feeds->data) return fail_out_of_host_memory();
    for (size_t i = 0; i < feeds->count; i++) {
        const Feed *feed = &feeds->items[i];
        feeds->data[i] =
            (NamedTensor){.contents = {NULL, feed->input->type.datatype, feed->input->type.shape},
                          .bytes = feed_address(feed, feeds->packed),
                          .is_on_host = feed->is_packed};
    }
    return STATUS_OK;
}

Status feeds_open(Feeds *feeds, const Context *context, const Binding *binding,
                  size_t binary_bytes) {
    feeds->tenant = context->tenant;
    if (binding->fed_count == 0) return check_binary_size(feeds, binary_bytes);
    feeds->items = calloc(binding->fed_count, sizeof *feeds->items);
    if (!feeds->items) return fail_out_of_host_memory();
    for (size_t i = 0; i < binding->fed_count; i++) {
        Feed *feed = &feeds->items[i];
        feed->input = &binding->inputs[binding->fed[i]];
        feeds->count = i + 1;
        TRY(about(check_source(context, feed, i > 0 ? feed - 1 : NULL), feed));
    }
    TRY(check_binary_size(feeds, binary_bytes));
    Feed *const end = feeds->items + feeds->count;
    for (Feed *feed = feeds->items; feed < end; feed++)
        if (!is_read_in_place(feeds, feed)) TRY(about(give_memory(feeds, feed), feed));
    feeds->packed = malloc(max_size(feeds->packed_bytes, 1));
    if (!feeds->packed) return fail_out_of_host_memory();
    for (const Feed *feed = feeds->items; feed < end; feed++)
        if (feed->input->given->source == SOURCE_NUMBERS)
            TRY(about(read_numbers(feeds, feed), feed));
    if (feeds->may_be_logged) TRY(list_data(feeds));
    return await_binary_data(feeds);
}

Status feeds_adopt(Feeds *feeds, const Context *context, const Binding *binding,
                   const NamedTensor *tensors, size_t count) {
    if (count != binding->fed_count)
        return fail(STATUS_BAD_DATA, "it has data for %zu of %zu inputs", count,
                    binding->fed_count);
    feeds->tenant = context->tenant;
    feeds->items = calloc(count + 1, sizeof *feeds->items);
    if (!feeds->items) return fail_out_of_host_memory();
    for (size_t i = 0; i < count; i++) {
        const Contents *contents = &tensors[i].contents;
        Input *input = &binding->inputs[binding->fed[i]];
        input->type = (ValueType){contents->datatype, contents->shape};
        feeds->items[i] = (Feed){input, .buffer = buffer_retain(contents->buffer)};
    }
    feeds->count = feeds->filling = count;
    return STATUS_OK;
}

Status feeds_write(Feeds *feeds, const char *bytes, size_t count) {
    Upload *upload = &feeds->upload;
    for (size_t length = 0; count > 0; bytes += length, count -= length) {
        if (feeds->filling == feeds->count)
            return fail(STATUS_BAD_REQUEST,
                        "more bytes follow the JSON than the inputs' \"binary_data_size\" say");
        length = min_size(count, upload->size - upload->received);
        TRY(upload_write(upload, bytes, length));
        if (upload->received < upload->size) continue;
        TRY(upload_finish(upload));
        feeds->filling++;
        TRY(await_binary_data(feeds));
    }
    return STATUS_OK;
}

Status feeds_skip(Feeds *feeds) {
    upload_close(&feeds->upload);
    feeds->filling++;
    return await_binary_data(feeds);
}

// Shared memory is read no sooner, so that a client can send a request before its data is ready.
Status feeds_finish(Feeds *feeds) {
    if (feeds->filling < feeds->count)
        TRY(about(upload_finish(&feeds->upload), &feeds->items[feeds->filling]));
    for (size_t i = 0; i < feeds->count; i++) {
        const Feed *feed = &feeds->items[i];
        if (feed->region && !is_read_in_place(feeds, feed))
            TRY(about(read_region(feeds, feed), feed));
    }
    return STATUS_OK;
}

void feeds_close(Feeds *feeds) {
    upload_close(&feeds->upload);
    for (size_t i = 0; i < feeds->count; i++) {
        buffer_release(feeds->items[i].buffer);
        region_release(feeds->items[i].region);
    }
    free(feeds->items);
    free(feeds->packed);
    free(feeds->data);
    *feeds = (Feeds){0};
}
