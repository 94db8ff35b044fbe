// The file that --tenants names.
#include "daemon/import/tenants_file.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

void fuzz(char *text, size_t size) {
    const int file = memfd_create("tenants", 0);
    require(write(file, text, size) == (ssize_t)size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    TenantsFile read;
    if (tenants_file_read(path, &read) == STATUS_OK)
        for (size_t i = 0; i < read.count; i++)
            require(name_check(read.entries[i].name) == STATUS_OK);
    free(read.entries);
    close(file);
}
