#include "protocol/safetensors.h"
#include "tests/fuzz/fuzz.h"

void fuzz(char *text, size_t size) {
    size_t offset = 0;
    if (size < SAFETENSORS_PREFIX_SIZE || safetensors_header_size(text, &offset) != STATUS_OK ||
        offset > size)
        return;
    char *head = head_of(text, offset);
    SafetensorsHeader header;
    if (safetensors_parse_header(head, offset, (Meter){0}, &header) == STATUS_OK) {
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
