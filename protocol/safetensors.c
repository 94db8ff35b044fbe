#include "protocol/safetensors.h"

#include "protocol/file_kind.h"
#include "protocol/name.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_HEADER_SIZE = 100000000 }; // as in the format's own library
enum { BYTES_PER_VALUE = 12 };        // an entry is four JSON values in 50 bytes or more

static const char *const type_codes[DATATYPE_END] = {
    [DATATYPE_BOOL] = "BOOL",  [DATATYPE_UINT8] = "U8",   [DATATYPE_UINT16] = "U16",
    [DATATYPE_UINT32] = "U32", [DATATYPE_UINT64] = "U64", [DATATYPE_INT8] = "I8",
    [DATATYPE_INT16] = "I16",  [DATATYPE_INT32] = "I32",  [DATATYPE_INT64] = "I64",
    [DATATYPE_FP16] = "F16",   [DATATYPE_BF16] = "BF16",  [DATATYPE_FP32] = "F32",
    [DATATYPE_FP64] = "F64",
};

Status safetensors_header_size(const char *prefix, size_t *size) {
    uint64_t length = 0;
    memcpy(&length, prefix, sizeof length);
    if (length >= strlen("{}") && length <= MAX_HEADER_SIZE) {
        *size = SAFETENSORS_PREFIX_SIZE + length;
        return STATUS_OK;
    }
    const char *kind = likely_file_kind(prefix, SAFETENSORS_PREFIX_SIZE);
    if (kind) return fail(STATUS_BAD_DATA, "this is no safetensors file: it looks like %s", kind);
    return fail(STATUS_BAD_DATA,
                "this is no safetensors file: its header claims a size of %" PRIu64 " bytes",
                length);
}

static Status parse_datatype(const json_t *node, Datatype *datatype) {
    const char *code = json_string_value(node);
    if (!code) return fail(STATUS_BAD_DATATYPE, "\"dtype\" must be a string such as \"F32\"");
    for (*datatype = DATATYPE_BOOL; *datatype < DATATYPE_END; ++*datatype)
        if (strcmp(code, type_codes[*datatype]) == 0) return STATUS_OK;
    NameList known = {0};
    for (Datatype each = DATATYPE_BOOL; each < DATATYPE_END; each++)
        name_list_add(&known, type_codes[each]);
    return fail_unknown(STATUS_BAD_DATATYPE, "dtype", code, &known);
}

static Status parse_shape(const JsonDocument *document, const json_t *node, Shape *shape) {
    int64_t dims[MAX_RANK] = {0};
    size_t rank = 0;
    if (json_document_numbers(document, node, DATATYPE_INT64, dims, MAX_RANK, &rank) != STATUS_OK)
        return status_about(STATUS_BAD_SHAPE, "key", "shape");
    for (size_t i = 0; i < rank; i++) TRY(shape_append(shape, dims[i]));
    return STATUS_OK;
}

static Status parse_entry(const JsonDocument *document, const json_t *node,
                          SafetensorsEntry *entry) {
    TRY(parse_datatype(json_member(node, "dtype"), &entry->datatype));
    TRY(parse_shape(document, json_member(node, "shape"), &entry->shape));
    uint64_t range[2] = {0};
    size_t count = 0;
    const json_t *offsets = json_member(node, "data_offsets");
    if (json_document_numbers(document, offsets, DATATYPE_UINT64, range, 2, &count) != STATUS_OK ||
        count != 2 || range[0] > range[1])
        return fail(STATUS_BAD_DATA, "\"data_offsets\" must be where its bytes begin and end");
    entry->offset = range[0];
    entry->bytes = range[1] - range[0];
    return shape_check_bytes(&entry->shape, entry->datatype, entry->bytes);
}

// An empty tensor goes before the one that begins where it lies.
static int compare_ranges(const void *left, const void *right) {
    const SafetensorsEntry *a = left;
    const SafetensorsEntry *b = right;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static Status order_entries(SafetensorsHeader *header) {
    qsort(header->entries, header->count, sizeof *header->entries, compare_ranges);
    for (size_t i = 0; i < header->count; i++) {
        const SafetensorsEntry *entry = &header->entries[i];
        if (entry->offset != header->data_bytes)
            return fail(STATUS_BAD_DATA, "tensor \"%.255s\" begins at byte %zu, not %zu: it %s",
                        entry->name, entry->offset, header->data_bytes,
                        entry->offset < header->data_bytes ? "overlaps another" : "leaves a gap");
        header->data_bytes += entry->bytes;
    }
    return STATUS_OK;
}

static Status parse_entries(SafetensorsHeader *header) {
    json_t *root = header->document.root;
    if (!json_is_object(root)) return fail(STATUS_BAD_DATA, "it must be a JSON object");
    header->entries = calloc(json_object_size(root) + 1, sizeof *header->entries);
    if (!header->entries) return fail_out_of_host_memory();
    const char *name = NULL;
    json_t *node = NULL;
    json_object_foreach(root, name, node) {
        if (strcmp(name, SAFETENSORS_METADATA) == 0) continue;
        SafetensorsEntry *entry = &header->entries[header->count++];
        entry->name = name;
        TRY(status_about(parse_entry(&header->document, node, entry), "tensor", name));
    }
    return order_entries(header);
}

Status safetensors_parse_header(const char *bytes, size_t size, Meter meter,
                                SafetensorsHeader *header) {
    *header = (SafetensorsHeader){0};
    // Any number of entries fits these, so whatever safetensors_end() let through can be read.
    const JsonLimits limits = {MAX_HEADER_SIZE, max_size(MAX_JSON_VALUES, size / BYTES_PER_VALUE),
                               meter};
    Status status = json_document_parse_within(&header->document, bytes + SAFETENSORS_PREFIX_SIZE,
                                               size - SAFETENSORS_PREFIX_SIZE, limits);
    if (status == STATUS_OK) status = parse_entries(header);
    if (status != STATUS_OK) status_prefix_message("the safetensors header: ");
    return status;
}

void safetensors_header_free(SafetensorsHeader *header) {
    json_document_free(&header->document);
    free(header->entries);
    *header = (SafetensorsHeader){0};
}

static void begin_member(const SafetensorsWriter *writer, const char *key) {
    Text *text = writer->text;
    if (text->size > writer->start + SAFETENSORS_PREFIX_SIZE + 1) text_append_string(text, ",");
    text_append_quoted(text, key);
    text_append_string(text, ":{");
}

SafetensorsWriter safetensors_begin(Text *text, const char *const *metadata) {
    const SafetensorsWriter writer = {text, text->size};
    text_append(text, "\0\0\0\0\0\0\0\0{", SAFETENSORS_PREFIX_SIZE + 1);
    if (!metadata) return writer;
    begin_member(&writer, SAFETENSORS_METADATA);
    for (size_t i = 0; metadata[i]; i++) {
        if (i > 0) text_append_string(text, i % 2 ? ":" : ",");
        text_append_quoted(text, metadata[i]);
    }
    text_append_string(text, "}");
    return writer;
}

void safetensors_add(SafetensorsWriter *writer, const char *name, Datatype datatype,
                     const Shape *shape) {
    const size_t begin = writer->data_bytes;
    writer->data_bytes += shape_bytes(shape, datatype);
    begin_member(writer, name);
    text_printf(writer->text, "\"dtype\":\"%s\",\"shape\":[%s],\"data_offsets\":[%zu,%zu]}",
                type_codes[datatype], shape_dims_text(shape).text, begin, writer->data_bytes);
}

Status safetensors_end(const SafetensorsWriter *writer) {
    Text *text = writer->text;
    const size_t size = text->size + 1 - writer->start;
    text_printf(text, "}%*s", (int)(round_up(size, MAX_ELEMENT_SIZE) - size), "");
    TRY(text_status(text));
    const uint64_t length = text->size - writer->start - SAFETENSORS_PREFIX_SIZE;
    memcpy(text->data + writer->start, &length, sizeof length);
    if (length <= MAX_HEADER_SIZE) return STATUS_OK;
    return fail(STATUS_TOO_LARGE, "the safetensors header would be over its limit of %d bytes",
                MAX_HEADER_SIZE);
}
