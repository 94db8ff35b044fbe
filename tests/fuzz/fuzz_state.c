// Restores a fixture with one file replaced. A manifest gets a right checksum, to get past that.
#include "daemon/durable/manifest.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/small_service.h"
#include "tests/fuzz/state_copy.h"

#include <xxhash.h>

static void put_manifest(const StateCopy *copy, const char *given) {
    Text sealed = {0};
    text_printf(&sealed, "%s", given + strcspn(given, "\n"));
    Text whole = {0};
    text_printf(&whole, "{\"tensord_state_format\":1,\"xxh3\":");
    manifest_print_word(&whole,
                        sealed.size > 0 ? XXH3_64bits(sealed.data + 1, sealed.size - 1) : 0);
    text_printf(&whole, "}%s", sealed.data);
    state_copy_put(copy, MANIFEST, whole.data, whole.size);
    text_free(&sealed);
    text_free(&whole);
}

void fuzz(char *text, size_t size) {
    StateCopy copy = state_copy_of("tests/fixtures/state-v1");
    if (*text == '{')
        put_manifest(&copy, text);
    else
        state_copy_put(&copy, data_file_name(1).text, text, size);
    Service service;
    (void)small_service_open(&service, copy.path);
    require(service.device.memory_used <= service.device.memory_limit);
    service_close(&service);
    state_copy_remove(&copy);
}
