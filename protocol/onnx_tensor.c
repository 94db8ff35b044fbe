// A tensor's data is raw bytes, a list of numbers, or a range of another file.
#include "protocol/onnx_fields.h"
#include "protocol/onnx_reader.h"

#include <stdlib.h>

typedef struct {
    OnnxTensor *tensor;
    Bytes raw;
    bool is_initializer;
} TensorReading;

static const char *without_dots(const char *path) {
    while (starts_with(path, "./")) path += strlen("./");
    return path;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const OnnxBlob *)a)->name, ((const OnnxBlob *)b)->name);
}

Status onnx_index_external(OnnxReader *reader, const OnnxSource *source) {
    TRY(ONNX_ALLOCATE(reader, reader->external, source->external_count));
    reader->external_count = source->external_count;
    for (size_t i = 0; i < source->external_count; i++) {
        reader->external[i] = source->external[i];
        reader->external[i].name = without_dots(source->external[i].name);
    }
    qsort(reader->external, reader->external_count, sizeof *reader->external, compare_names);
    return STATUS_OK;
}

// Leaves `*value` alone if the key is absent.
static void find_entry(const Schema__Tensor *from, const char *key, ProtobufCBinaryData *value) {
    for (size_t i = 0; i < from->n_external_data; i++)
        if (bytes_are(bytes_of(from->external_data[i]->key), key))
            *value = from->external_data[i]->value;
}

static Status find_count(const Schema__Tensor *from, const char *key, size_t *count) {
    enum { MAX_DIGITS = 18 };
    ProtobufCBinaryData digits = {0};
    find_entry(from, key, &digits);
    if (digits.len > 0) *count = 0;
    for (size_t i = 0; i < digits.len; i++) {
        if (digits.data[i] < '0' || digits.data[i] > '9' || i == MAX_DIGITS)
            return fail(STATUS_BAD_DATA, "the %s of its external data is not a number of bytes",
                        key);
        *count = 10 * *count + (size_t)(digits.data[i] - '0');
    }
    return STATUS_OK;
}

static bool is_lfs_pointer(const OnnxBlob *blob) {
    static const char start[] = "version https://git-lfs";
    return blob->size >= strlen(start) && memcmp(blob->bytes, start, strlen(start)) == 0;
}

static Status find_external(OnnxReader *reader, const Schema__Tensor *from, OnnxTensor *tensor) {
    ProtobufCBinaryData location = {0};
    find_entry(from, "location", &location);
    const char *path = NULL;
    TRY(onnx_keep_name(reader, location, &path));
    const OnnxBlob *blob = bsearch(&(OnnxBlob){.name = without_dots(path)}, reader->external,
                                   reader->external_count, sizeof *blob, compare_names);
    if (!blob)
        return fail(STATUS_BAD_DATA,
                    "its external data, the file \"%.255s\", is missing: it must come with the "
                    "model, as it does with `tensorctl model put`",
                    path);
    if (is_lfs_pointer(blob))
        return fail(STATUS_BAD_DATA, "its external data \"%.255s\" is a Git LFS pointer", path);
    size_t offset = 0;
    size_t length = shape_bytes(&tensor->shape, tensor->datatype);
    TRY(find_count(from, "offset", &offset));
    TRY(find_count(from, "length", &length));
    TRY(shape_check_bytes(&tensor->shape, tensor->datatype, length));
    if (offset > blob->size || length > blob->size - offset)
        return fail(STATUS_BAD_DATA,
                    "its external data is %zu bytes at offset %zu of \"%.255s\", which has only "
                    "%zu: that file is cut off, or belongs to another model",
                    length, offset, path, blob->size);
    tensor->data = length > 0 ? (const char *)blob->bytes + offset : "";
    return STATUS_OK;
}

typedef struct {
    const void *items;
    size_t count;
    size_t item_size;
} NumberList;

// A 16-bit float is listed as its bits.
static NumberList list_for(const Schema__Tensor *from, Datatype datatype) {
    switch (datatype) {
    case DATATYPE_FP32: return (NumberList){from->float_data, from->n_float_data, 4};
    case DATATYPE_FP64: return (NumberList){from->double_data, from->n_double_data, 8};
    case DATATYPE_INT64: return (NumberList){from->int64_data, from->n_int64_data, 8};
    case DATATYPE_UINT32:
    case DATATYPE_UINT64: return (NumberList){from->uint64_data, from->n_uint64_data, 8};
    default: return (NumberList){from->int32_data, from->n_int32_data, 4};
    }
}

// Keeps each number's low bytes. Kernels take a BOOL for 0 or 1.
static Status keep_numbers(OnnxReader *reader, NumberList list, OnnxTensor *tensor) {
    if (list.count != shape_count(&tensor->shape))
        return fail(STATUS_SHAPE_MISMATCH, "the shape %s needs %zu numbers, and the file has %zu",
                    shape_text(&tensor->shape).text, shape_count(&tensor->shape), list.count);
    const size_t size = datatype_size(tensor->datatype);
    char *data = NULL;
    TRY(ONNX_ALLOCATE(reader, data, list.count * size));
    for (size_t i = 0; i < list.count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, (const char *)list.items + i * list.item_size, list.item_size);
        if (tensor->datatype == DATATYPE_BOOL) bits = bits != 0;
        memcpy(data + i * size, &bits, size);
    }
    tensor->data = data;
    return STATUS_OK;
}

static Status read_data(OnnxReader *reader, const Schema__Tensor *from,
                        const TensorReading *reading) {
    OnnxTensor *tensor = reading->tensor;
    const NumberList list = list_for(from, tensor->datatype);
    const size_t count = shape_count(&tensor->shape);
    if (from->data_location == LOCATION_EXTERNAL) {
        TRY(find_external(reader, from, tensor));
    } else if (reading->raw.size > 0) {
        TRY(shape_check_bytes(&tensor->shape, tensor->datatype, reading->raw.size));
        tensor->data = reading->raw.data;
        if (!reading->is_initializer)
            TRY(onnx_keep(reader, reading->raw.data, reading->raw.size, &tensor->data));
    } else {
        const bool is_left_out =
            reader->is_skeleton && reading->is_initializer && list.count == 0 && count > 0;
        return is_left_out ? STATUS_OK : keep_numbers(reader, list, tensor);
    }
    if (tensor->datatype != DATATYPE_BOOL) return STATUS_OK;
    return keep_numbers(reader, (NumberList){tensor->data, count, 1}, tensor);
}

static Status read_tensor(OnnxReader *reader, const void *message, void *result) {
    const Schema__Tensor *from = message;
    const TensorReading *reading = result;
    OnnxTensor *tensor = reading->tensor;
    TRY(onnx_keep_name(reader, from->name, &tensor->name));
    if (from->has_segment) return fail(STATUS_UNSUPPORTED, "tensors in segments are not supported");
    for (size_t i = 0; i < from->n_dims; i++) TRY(shape_append(&tensor->shape, from->dims[i]));
    tensor->datatype = onnx_datatype(from->data_type);
    if (tensor->datatype != DATATYPE_NONE) return read_data(reader, from, reading);
    tensor->foreign_type = onnx_type_name(from->data_type);
    return STATUS_OK;
}

Status onnx_read_tensor(OnnxReader *reader, Bytes bytes, bool is_initializer, OnnxTensor *tensor) {
    *tensor = (OnnxTensor){.name = "", .foreign_type = ""};
    TensorReading reading = {tensor, protobuf_find(bytes, TENSOR_RAW_DATA), is_initializer};
    return onnx_decode(reader, &schema__tensor__descriptor, bytes, TENSOR_RAW_DATA, read_tensor,
                       &reading);
}
