// Restores the fixture with one file replaced. A manifest gets a right checksum, to get past that.
#include "daemon/durable/directory.h"
#include "daemon/durable/manifest.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/small_service.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define FIXTURE "tests/fixtures/state-v1"

static void put_file(int directory, const char *name, const Text *text) {
    int file = -1;
    require(file_create(directory, name, &file) == STATUS_OK);
    require(file_write(file, text->data, text->size) == STATUS_OK);
    close(file);
}

static void copy_from_fixture(int directory, const char *name) {
    const int fixture = open(FIXTURE, O_DIRECTORY);
    Text text = {0};
    require(file_read_whole(fixture, name, &text) == STATUS_OK);
    put_file(directory, name, &text);
    text_free(&text);
    close(fixture);
}

static void put_manifest(int directory, const Text *given) {
    const char *state = NULL;
    uint64_t checksum = 0;
    (void)manifest_check(given, &state, &checksum);
    Text sealed = {0};
    manifest_begin(&sealed);
    text_append_string(&sealed, given->data + strcspn(given->data, "\n"));
    manifest_end(&sealed);
    put_file(directory, MANIFEST, &sealed);
    text_free(&sealed);
}

void fuzz(char *text, size_t size) {
    char path[] = "/dev/shm/tensord-fuzz-XXXXXX";
    require(mkdtemp(path) != NULL);
    const int directory = open(path, O_DIRECTORY);
    const Text given = {.data = text, .size = size, .capacity = size + 1};
    const FileName data = data_file_name(1);
    const bool is_manifest = *text == '{';
    copy_from_fixture(directory, is_manifest ? data.text : MANIFEST);
    if (is_manifest)
        put_manifest(directory, &given);
    else
        put_file(directory, data.text, &given);

    Service service;
    (void)small_service_open(&service, path);
    require(service.device.memory_used <= service.device.memory_limit);
    service_close(&service);

    file_remove(directory, MANIFEST);
    file_remove(directory, data.text);
    close(directory);
    require(rmdir(path) == 0);
}
