// NumPy's .npy format, versions 1 to 3.
#pragma once

#include "protocol/shape.h"
#include "protocol/sink.h"
#include "protocol/text.h"

#define NPY_MAGIC "\x93NUMPY"

enum {
    NPY_MAGIC_SIZE = sizeof NPY_MAGIC - 1,
    NPY_PREFIX_SIZE = 12, // enough to learn the header's size
};

typedef struct {
    Datatype datatype;
    Shape shape;
    bool big_endian;
    bool fortran_order;
} NpyHeader;

// The offset of the data, from the file's first NPY_PREFIX_SIZE bytes.
Status npy_header_size(const char *prefix, size_t *size);

// Reads the file up to its data; a NUL follows. `stated` is the datatype that the user gave, if
// any: the format has no name for BF16.
Status npy_parse_header(const char *bytes, Datatype stated, NpyHeader *header);

// Whether the data is already little-endian and row-major. If not, npy_convert() makes it so.
bool npy_is_plain(const NpyHeader *header);
Status npy_convert(const NpyHeader *header, const char *data, Sink sink);

void npy_write_header(Text *text, Datatype datatype, const Shape *shape);
