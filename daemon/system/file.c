#include "daemon/system/file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { LARGEST_FILE = 16 << 20 };

Status system_file_read(const char *path, Text *text) {
    char block[4096];
    FILE *file = fopen(path, "re");
    text_append_string(text, "");
    while (file && !feof(file) && !ferror(file) && text->size <= LARGEST_FILE && !text->failed)
        text_append(text, block, fread(block, 1, sizeof block, file));
    const int error = errno;
    const bool has_failed = !file || ferror(file);
    if (file) fclose(file);
    if (has_failed)
        return fail(STATUS_BAD_PARAMETER, "cannot read it: %s",
                    strerror_r(error, block, sizeof block));
    if (text->size > LARGEST_FILE)
        return fail(STATUS_TOO_LARGE, "it is over %d MiB", LARGEST_FILE >> 20);
    return text_status(text);
}
