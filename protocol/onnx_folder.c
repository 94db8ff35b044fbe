#include "protocol/onnx_folder.h"

#include "protocol/array.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static Status fail_reading(void) {
    char cause[128];
    return fail(STATUS_BAD_DATA, "it cannot be read: %s", strerror_r(errno, cause, sizeof cause));
}

static Status read_open_file(int file, size_t limit, Text *text) {
    struct stat about;
    if (fstat(file, &about) != 0) return fail_reading();
    if (S_ISDIR(about.st_mode)) return fail(STATUS_BAD_DATA, "it is a folder");
    if (!S_ISREG(about.st_mode)) return fail(STATUS_BAD_DATA, "it is not a regular file");
    size_t left = (size_t)about.st_size;
    if (left > limit)
        return fail(STATUS_BAD_DATA, "it has %zu bytes, and the limit is %zu", left, limit);
    if (!text_reserve(text, left)) return text_status(text);
    while (left > 0) {
        const ssize_t count = read(file, text->data + text->size, left);
        if (count < 0 && errno == EINTR) continue;
        if (count < 0) return fail_reading();
        if (count == 0) return fail(STATUS_BAD_DATA, "it was cut off while it was read");
        text_commit(text, (size_t)count);
        left -= (size_t)count;
    }
    return STATUS_OK;
}

Status regular_file_read(const char *path, size_t limit, Text *text) {
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file < 0) return fail_reading();
    const Status status = read_open_file(file, limit, text);
    close(file);
    return status;
}

// Whether `path` begins with so many bytes of `folder`, and then `rest`.
static bool lies_in(const char *path, const char *folder, size_t length, const char *rest) {
    return strncmp(path, folder, length) == 0 && starts_with(path + length, rest);
}

// Neither path has a link in it. In Hugging Face's cache, the files of
// CACHE/models--NAME/snapshots/ID are links to CACHE/models--NAME/blobs or to CACHE/blobs.
static bool is_allowed(const char *path, const char *folder) {
    if (strcmp(folder, "/") == 0 || lies_in(path, folder, strlen(folder), "/")) return true;
    for (const char *at = folder; (at = strstr(at, "/snapshots/")); at++) {
        if (lies_in(path, folder, (size_t)(at - folder), "/blobs/")) return true;
        const char *model = memrchr(folder, '/', (size_t)(at - folder));
        if (model && starts_with(model, "/models--") &&
            lies_in(path, folder, (size_t)(model - folder), "/blobs/"))
            return true;
    }
    return false;
}

static Status read_external(const char *folder, Meter meter, OnnxBlob *blob) {
    char named[2 * PATH_MAX];
    char path[PATH_MAX];
    snprintf(named, sizeof named, "%s/%s", folder, blob->name);
    if (!realpath(named, path))
        return errno == ENOENT ? fail(STATUS_BAD_DATA, "it is missing from the model's folder")
                               : fail_reading();
    if (!is_allowed(path, folder))
        return fail(STATUS_BAD_DATA, "a link leads to it, outside the model's folder");
    Text data = {.meter = meter};
    const Status status = regular_file_read(path, INT64_MAX, &data);
    blob->bytes = data.data;
    blob->size = data.size;
    return status;
}

typedef struct {
    OnnxFolder *folder;
    Meter meter;
} Listing;

static Status add_location(void *context, const char *path) {
    const Listing *listing = context;
    OnnxFolder *folder = listing->folder;
    const size_t count = folder->external_count;
    if (count > 0 && strcmp(folder->external[count - 1].name, path) == 0) return STATUS_OK;
    TRY(meter_charge(listing->meter, strlen(path) + 4 * sizeof(OnnxBlob)));
    TRY(ARRAY_APPEND(folder->external, folder->external_count, (OnnxBlob){0}));
    folder->external[count].name = strdup(path);
    return folder->external[count].name ? STATUS_OK : fail_out_of_host_memory();
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const OnnxBlob *)a)->name, ((const OnnxBlob *)b)->name);
}

static void drop_repeats(OnnxFolder *folder) {
    qsort(folder->external, folder->external_count, sizeof *folder->external, compare_names);
    size_t kept = 1;
    for (size_t i = 1; i < folder->external_count; i++) {
        if (compare_names(&folder->external[i], &folder->external[kept - 1]) == 0)
            free((void *)folder->external[i].name);
        else
            folder->external[kept++] = folder->external[i];
    }
    folder->external_count = kept;
}

static Status find_folder(const char *path, char real[static PATH_MAX]) {
    const char *slash = strrchr(path, '/');
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", slash ? (int)(slash + 1 - path) : 0, path);
    return realpath(folder, real) ? STATUS_OK : fail_reading();
}

Status onnx_folder_read(OnnxFolder *folder, const char *path, Meter meter) {
    OnnxSource *source = &folder->source;
    if (!source->model.bytes) {
        folder->model.meter = meter;
        TRY(regular_file_read(path, MAX_ONNX_BYTES, &folder->model));
        source->model = (OnnxBlob){folder->model.data, folder->model.size};
    }
    TRY(onnx_visit_locations(source->model, add_location, &(Listing){folder, meter}));
    if (folder->external_count == 0) return STATUS_OK;
    drop_repeats(folder);
    char real[PATH_MAX];
    TRY(find_folder(path, real));
    for (OnnxBlob *each = folder->external; each < folder->external + folder->external_count;
         each++)
        TRY(status_about(read_external(real, meter, each), "its external data", each->name));
    source->external = folder->external;
    source->external_count = folder->external_count;
    return STATUS_OK;
}

void onnx_folder_free(OnnxFolder *folder) {
    for (size_t i = 0; i < folder->external_count; i++) {
        free((void *)folder->external[i].bytes);
        free((void *)folder->external[i].name);
    }
    free(folder->external);
    text_free(&folder->model);
    *folder = (OnnxFolder){0};
}
