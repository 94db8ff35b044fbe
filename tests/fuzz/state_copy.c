#include "tests/fuzz/state_copy.h"

#include "tests/fuzz/fuzz.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

static void visit_files(const char *path, const StateCopy *copy,
                        void (*visit)(const StateCopy *copy, int directory, const char *name)) {
    DIR *listing = opendir(path);
    require(listing != NULL);
    for (const struct dirent *entry = NULL; (entry = readdir(listing));)
        if (*entry->d_name != '.') visit(copy, dirfd(listing), entry->d_name);
    closedir(listing);
}

static void copy_file(const StateCopy *copy, int directory, const char *name) {
    Text text = {0};
    require(file_read_whole(directory, name, &text) == STATUS_OK);
    state_copy_put(copy, name, text.data, text.size);
    text_free(&text);
}

StateCopy state_copy_of(const char *fixture) {
    StateCopy copy = {"/dev/shm/tensord-fuzz-XXXXXX"};
    require(mkdtemp(copy.path) != NULL);
    copy.directory = open(copy.path, O_DIRECTORY);
    if (fixture) visit_files(fixture, &copy, copy_file);
    return copy;
}

void state_copy_put(const StateCopy *copy, const char *name, const void *bytes, size_t size) {
    int file = -1;
    require(file_create(copy->directory, name, &file) == STATUS_OK);
    require(file_write(file, bytes, size, 0) == STATUS_OK);
    close(file);
}

static void remove_file(const StateCopy *copy, int directory, const char *name) {
    (void)copy;
    file_remove(directory, name);
}

void state_copy_remove(const StateCopy *copy) {
    visit_files(copy->path, copy, remove_file);
    close(copy->directory);
    require(rmdir(copy->path) == 0);
}
