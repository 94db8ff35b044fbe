// The .npy and safetensors formats.
#include "protocol/npy.h"
#include "protocol/safetensors.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

static char *head_of(const char *text, size_t size) {
    char *head = calloc(size + 1, 1);
    require(head != NULL);
    return memcpy(head, text, size);
}

static void read_npy(const char *text, size_t size) {
    size_t offset = 0;
    if (size < NPY_PREFIX_SIZE || npy_header_size(text, &offset) != STATUS_OK || offset > size)
        return;
    char *head = head_of(text, offset);
    NpyHeader header;
    if (npy_parse_header(head, DATATYPE_NONE, &header) == STATUS_OK) {
        const size_t bytes = shape_count(&header.shape) * datatype_size(header.datatype);
        size_t written = 0;
        if (bytes <= size - offset && !npy_is_plain(&header) &&
            npy_convert(&header, text + offset, counting_sink(&written)) == STATUS_OK)
            require(written == bytes);
    }
    free(head);
}

static void read_safetensors(const char *text, size_t size) {
    size_t offset = 0;
    if (size < SAFETENSORS_PREFIX_SIZE || safetensors_header_size(text, &offset) != STATUS_OK ||
        offset > size)
        return;
    char *head = head_of(text, offset);
    SafetensorsHeader header;
    if (safetensors_parse_header(head, offset, &header) == STATUS_OK) {
        size_t end = 0;
        for (const SafetensorsEntry *each = header.entries; each != header.entries + header.count;
             each++) {
            require(each->offset == end);
            require(each->bytes == shape_count(&each->shape) * datatype_size(each->datatype));
            end += each->bytes;
        }
        require(end == header.data_bytes);
    }
    safetensors_header_free(&header);
    free(head);
}

void fuzz(char *text, size_t size) {
    read_npy(text, size);
    read_safetensors(text, size);
}
