// The body of Triton's `load`, and its configuration in both forms.
#include "daemon/import/load_request.h"
#include "tests/fuzz/fuzz.h"

void fuzz(char *text, size_t size) {
    TritonConfig config;
    (void)triton_config_read(text, size, CONFIG_AS_TEXT, (Meter){0}, &config);
    (void)triton_config_read(text, size, CONFIG_AS_JSON, (Meter){0}, &config);
    LoadRequest request;
    if (load_request_parse(&request, &(Text){text, size}, (Meter){0}) == STATUS_OK) {
        for (size_t i = 0; i < request.source.external_count; i++) {
            const OnnxBlob *file = &request.source.external[i];
            require(file->name && (const char *)file->bytes + file->size < text + size);
        }
    }
    load_request_free(&request);
}
