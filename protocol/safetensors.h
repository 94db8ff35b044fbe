// The safetensors format: the header's length, the header as JSON, and the tensors' bytes with no
// gaps between them. Only headers pass through here, so data of any size can be streamed.
#pragma once

#include "protocol/json_document.h"
#include "protocol/text.h"

#define SAFETENSORS_METADATA "__metadata__"

enum { SAFETENSORS_PREFIX_SIZE = 8 };

typedef struct {
    const char *name;
    Datatype datatype;
    Shape shape;
    size_t offset; // from the start of the data, and not always aligned
    size_t bytes;
} SafetensorsEntry;

typedef struct {
    SafetensorsEntry *entries; // in the order of their data
    size_t count;
    size_t data_bytes;
    JsonDocument document;
} SafetensorsHeader;

// The offset of the data, from the file's first SAFETENSORS_PREFIX_SIZE bytes.
Status safetensors_header_size(const char *prefix, size_t *size);

// Reads the file up to its data; a NUL follows. Free the header whatever the result.
Status safetensors_parse_header(const char *bytes, size_t size, Meter meter,
                                SafetensorsHeader *header);
void safetensors_header_free(SafetensorsHeader *header);

// Appends a header to `text`. The data starts aligned, and follows in the order of the additions.
typedef struct {
    Text *text;
    size_t start;
    size_t data_bytes;
} SafetensorsWriter;

// `metadata` is NULL, or keys and values in turn and then NULL.
SafetensorsWriter safetensors_begin(Text *text, const char *const *metadata);
// The name is new to this header, and is not SAFETENSORS_METADATA.
void safetensors_add(SafetensorsWriter *writer, const char *name, Datatype datatype,
                     const Shape *shape);
Status safetensors_end(const SafetensorsWriter *writer);
