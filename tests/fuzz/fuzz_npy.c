#include "protocol/npy.h"
#include "tests/fuzz/fuzz.h"

void fuzz(char *text, size_t size) {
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
