#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static Status count_bytes(void *context, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) (void)((const volatile char *)bytes)[i];
    *(size_t *)context += count;
    return STATUS_OK;
}

Sink counting_sink(size_t *count) {
    *count = 0;
    return (Sink){count_bytes, count};
}

char *head_of(const char *text, size_t size) {
    char *head = calloc(size + 1, 1);
    require(head != NULL);
    return memcpy(head, text, size);
}

// NOLINTNEXTLINE(misc-use-internal-linkage): libFuzzer calls it
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = head_of((const char *)data, size);
    fuzz(text, size);
    free(text);
    return 0;
}

void give_up(const char *wanted) {
    printf("not true: %s\nerrno: %d\nlast status: %s\n", wanted, errno, status_message());
    fflush(stdout);
    abort();
}
