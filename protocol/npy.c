#include "protocol/npy.h"

#include "protocol/json_array.h"
#include "protocol/number_text.h"

#include <stdio.h>
#include <string.h>

enum { MAX_HEADER_SIZE = 65536, HEADER_ALIGNMENT = 64 };

static const char *const type_codes[DATATYPE_END] = {
    [DATATYPE_BOOL] = "b1",   [DATATYPE_UINT8] = "u1",  [DATATYPE_UINT16] = "u2",
    [DATATYPE_UINT32] = "u4", [DATATYPE_UINT64] = "u8", [DATATYPE_INT8] = "i1",
    [DATATYPE_INT16] = "i2",  [DATATYPE_INT32] = "i4",  [DATATYPE_INT64] = "i8",
    [DATATYPE_FP16] = "f2",   [DATATYPE_BF16] = "V2",   [DATATYPE_FP32] = "f4",
    [DATATYPE_FP64] = "f8",
};

// Version 1 gives the header's length in two bytes, and later ones in four.
static size_t literal_offset(const char *file) {
    return file[NPY_MAGIC_SIZE] == 1 ? 10 : 12;
}

Status npy_header_size(const char *prefix, size_t *size) {
    if (memcmp(prefix, NPY_MAGIC, NPY_MAGIC_SIZE) != 0)
        return fail(STATUS_BAD_DATA, "the body is not a .npy file: it lacks NumPy's magic string");
    const unsigned version = (unsigned char)prefix[NPY_MAGIC_SIZE];
    if (version < 1 || version > 3)
        return fail(STATUS_BAD_DATA, ".npy version %u is not supported; 1 to 3 are", version);
    uint32_t length = 0;
    memcpy(&length, prefix + 8, literal_offset(prefix) - 8);
    *size = literal_offset(prefix) + length;
    if (*size < NPY_PREFIX_SIZE || *size > MAX_HEADER_SIZE)
        return fail(STATUS_BAD_DATA, "the .npy header claims a size of %zu bytes", *size);
    return STATUS_OK;
}

static Status fail_malformed(const char *key) {
    return fail(STATUS_BAD_DATA, "the .npy header has no readable '%s'", key);
}

// Where the value of `key` starts in the header, a Python dict literal; "" if it has none.
static const char *find_value(const char *literal, const char *key) {
    const size_t length = strlen(key);
    for (const char *at = strpbrk(literal, "'\""); at; at = strpbrk(at + 1, "'\"")) {
        if (strncmp(at + 1, key, length) != 0 || at[length + 1] != *at) continue;
        const char *colon = json_skip_space(at + length + 2);
        if (*colon == ':') return json_skip_space(colon + 1);
    }
    return "";
}

static Status parse_descr(const char *value, Datatype stated, NpyHeader *header) {
    if (*value == '[')
        return fail(STATUS_BAD_DATATYPE, "the .npy file holds a structured array, not numbers");
    if (*value != '\'' && *value != '"') return fail_malformed("descr");
    const char *code = value + 1;
    header->big_endian = *code == '>';
    if (*code && strchr("<>|=", *code)) code++;
    const int length = (int)min_size(strcspn(code, "'\""), 16);
    if (*code == 'O')
        return fail(STATUS_BAD_DATATYPE, "the .npy file holds an object array, not numbers");
    for (Datatype each = DATATYPE_BOOL; each < DATATYPE_END; each++)
        if (length == 2 && strncmp(code, type_codes[each], 2) == 0) header->datatype = each;
    if (header->datatype == DATATYPE_NONE)
        return fail(STATUS_BAD_DATATYPE, "the .npy type '%.*s' is not supported", length, code);
    if (header->datatype == DATATYPE_BF16 && stated == DATATYPE_NONE)
        return fail(STATUS_BAD_DATATYPE,
                    "the .npy type 'V2' has no meaning of its own: add datatype=BF16 for bfloat16");
    if (stated != DATATYPE_NONE && stated != header->datatype)
        return fail(STATUS_BAD_DATATYPE, "the datatype is given as %s, and the .npy file holds %s",
                    datatype_name(stated), datatype_name(header->datatype));
    return STATUS_OK;
}

static Status parse_shape(const char *value, Shape *shape) {
    const char *end = strchr(value, ')');
    if (*value != '(' || !end) return fail_malformed("shape");
    for (const char *at = json_skip_space(value + 1); at != end;) {
        int64_t dimension = 0;
        at = number_parse_int64(at, end, &dimension);
        if (!at) return fail_malformed("shape");
        TRY(shape_append(shape, dimension));
        at = json_skip_space(at + (*at == 'L')); // Python 2's long
        if (at != end && *at != ',') return fail_malformed("shape");
        if (at != end) at = json_skip_space(at + 1);
    }
    return STATUS_OK;
}

Status npy_parse_header(const char *bytes, Datatype stated, NpyHeader *header) {
    *header = (NpyHeader){0};
    const char *literal = bytes + literal_offset(bytes);
    TRY(parse_descr(find_value(literal, "descr"), stated, header));
    const char *order = find_value(literal, "fortran_order");
    header->fortran_order = strncmp(order, "True", 4) == 0;
    if (!header->fortran_order && strncmp(order, "False", 5) != 0)
        return fail_malformed("fortran_order");
    return parse_shape(find_value(literal, "shape"), &header->shape);
}

bool npy_is_plain(const NpyHeader *header) {
    return !(header->big_endian && datatype_size(header->datatype) > 1) &&
           !(header->fortran_order && header->shape.rank > 1);
}

// Where the element with a row-major index lies in a column-major array.
static size_t column_major_index(const Shape *shape, size_t index) {
    size_t position = 0;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        position = position * shape->dims[axis] + index % shape->dims[axis];
        index /= shape->dims[axis];
    }
    return position;
}

Status npy_convert(const NpyHeader *header, const char *data, Sink sink) {
    char batch[16384];
    const size_t size = datatype_size(header->datatype);
    const size_t count = shape_count(&header->shape);
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        const char *element =
            data + size * (header->fortran_order ? column_major_index(&header->shape, i) : i);
        for (size_t byte = 0; byte < size; byte++)
            batch[used++] = element[header->big_endian ? size - 1 - byte : byte];
        if (used == sizeof batch || i + 1 == count) {
            TRY(sink.write(sink.context, batch, used));
            used = 0;
        }
    }
    return STATUS_OK;
}

void npy_write_header(Text *text, Datatype datatype, const Shape *shape) {
    char literal[256];
    const size_t length = (size_t)snprintf(
        literal, sizeof literal, "{'descr': '%c%s', 'fortran_order': False, 'shape': (%s%s), }",
        datatype_size(datatype) == 1 ? '|' : '<', type_codes[datatype], shape_dims_text(shape).text,
        shape->rank == 1 ? "," : "");
    char prefix[10] = NPY_MAGIC "\1";
    const uint16_t padded =
        (uint16_t)(round_up(sizeof prefix + length + 1, HEADER_ALIGNMENT) - sizeof prefix);
    memcpy(prefix + 8, &padded, sizeof padded);
    text_append(text, prefix, sizeof prefix);
    text_printf(text, "%-*s\n", padded - 1, literal);
}
