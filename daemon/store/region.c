#include "daemon/store/region.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_REGIONS = 1024,
    // The driver makes a small copy with the processor, which a truncated file would kill.
    SMALLEST_DIRECT_COPY = 256 << 10,
};

static Backend *backend_of(const Region *region) {
    return region->tenant->device->backend;
}

// A mapping starts on a page, and a region need not.
static size_t mapping_lead(const Region *region) {
    return region->file_offset % (size_t)sysconf(_SC_PAGESIZE);
}

// Only a matter of speed: without it, copies go through the file.
static void try_to_pin(Region *region) {
    Backend *backend = backend_of(region);
    if (!backend->sharing || region->bytes < SMALLEST_DIRECT_COPY) return;
    const size_t lead = mapping_lead(region);
    char *mapping = mmap(NULL, lead + region->bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                         region->file, (off_t)(region->file_offset - lead));
    if (mapping == MAP_FAILED) return;
    if (backend->sharing->pin(backend, mapping, lead + region->bytes) == STATUS_OK)
        region->data = mapping + lead;
    else
        munmap(mapping, lead + region->bytes);
}

static void unpin(const Region *region) {
    Backend *backend = backend_of(region);
    const size_t lead = mapping_lead(region);
    backend->sharing->unpin(backend, region->data - lead);
    munmap(region->data - lead, lead + region->bytes);
}

Region *region_retain(Region *region) {
    atomic_fetch_add(&region->references, 1);
    return region;
}

void region_release(Region *region) {
    if (!region || atomic_fetch_sub(&region->references, 1) > 1) return;
    Backend *backend = backend_of(region);
    if (region->data && region->kind == REGION_CUDA)
        backend->sharing->release_imported(backend, region->data);
    if (region->data && region->kind == REGION_SYSTEM) unpin(region);
    if (region->file >= 0) close(region->file);
    atomic_fetch_sub(&region->tenant->region_count, 1);
    free(region->key);
    free(region);
}

static Status create(Tenant *tenant, RegionKind kind, size_t bytes, Region **region) {
    *region = malloc(sizeof **region);
    if (!*region) return fail_out_of_host_memory();
    **region =
        (Region){.references = 1, .tenant = tenant, .kind = kind, .bytes = bytes, .file = -1};
    if (atomic_fetch_add(&tenant->region_count, 1) < MAX_REGIONS) return STATUS_OK;
    return fail(STATUS_OUT_OF_MEMORY, "there are already %d shared memory regions", MAX_REGIONS);
}

static Status check_file_size(const Region *region) {
    struct stat file;
    const size_t size = fstat(region->file, &file) == 0 ? (size_t)file.st_size : 0;
    if (region->file_offset <= size && region->bytes <= size - region->file_offset)
        return STATUS_OK;
    return fail(STATUS_BAD_REQUEST,
                "shared memory \"%s\" has %zu bytes, and the region needs %zu from offset %zu",
                region->key, size, region->bytes, region->file_offset);
}

static Status fail_file(const Region *region, const char *verb) {
    char cause[128];
    return fail(STATUS_BAD_REQUEST, "shared memory \"%.255s\" cannot be %s: %s", region->key, verb,
                strerror_r(errno, cause, sizeof cause));
}

// shm_open() takes one name, never a path, and follows no link.
Status region_open_system(Tenant *tenant, const char *key, size_t offset, size_t bytes,
                          Region **region) {
    TRY(create(tenant, REGION_SYSTEM, bytes, region));
    Region *opened = *region;
    opened->file_offset = offset;
    opened->key = strdup(key);
    if (!opened->key) return fail_out_of_host_memory();
    opened->file = shm_open(key, O_RDWR, 0);
    if (opened->file < 0) return fail_file(opened, "opened");
    TRY(check_file_size(opened));
    try_to_pin(opened);
    return STATUS_OK;
}

Status region_open_cuda(Tenant *tenant, const IpcHandle *handle, size_t bytes, Region **region) {
    TRY(create(tenant, REGION_CUDA, bytes, region));
    Backend *backend = tenant->device->backend;
    void *memory = NULL;
    size_t true_bytes = 0;
    TRY(backend->sharing->import(backend, handle, &memory, &true_bytes));
    (*region)->data = memory;
    if (bytes <= true_bytes) return STATUS_OK;
    return fail(STATUS_BAD_REQUEST, "\"byte_size\" is %zu, and the CUDA block has %zu bytes", bytes,
                true_bytes);
}

Status region_check(Region *region, size_t offset, size_t bytes) {
    if (offset > region->bytes || bytes > region->bytes - offset)
        return fail(STATUS_BAD_REQUEST,
                    "%zu bytes from offset %zu do not fit its shared memory region of %zu", bytes,
                    offset, region->bytes);
    const Status status = region->kind == REGION_SYSTEM ? check_file_size(region) : STATUS_OK;
    if (status != STATUS_OK) atomic_store(&region->was_truncated, true);
    return status;
}

static bool copies_directly(const Region *region, size_t bytes, bool on_device) {
    if (region->kind == REGION_CUDA) return true;
    return region->data && on_device && bytes >= SMALLEST_DIRECT_COPY && !region->was_truncated;
}

static Status read_file(const Region *region, size_t offset, Upload *upload) {
    while (upload->received < upload->size) {
        size_t capacity = 0;
        char *room = upload_room(upload, &capacity);
        const off_t position = (off_t)(region->file_offset + offset + upload->received);
        const ssize_t count = pread(region->file, room, capacity, position);
        if (count < 0) return fail_file(region, "read");
        if (count == 0)
            return fail(STATUS_BAD_REQUEST, "shared memory \"%s\" was truncated", region->key);
        TRY(upload_advance(upload, (size_t)count));
    }
    return upload_finish(upload);
}

Status region_read(const Region *region, size_t offset, void *to, size_t bytes, bool on_device) {
    Device *device = region->tenant->device;
    if (copies_directly(region, bytes, on_device))
        return device_copy(device, to, region->data + offset, bytes);
    Upload upload;
    Status status = upload_open(&upload, on_device ? device : NULL, to, bytes);
    if (status == STATUS_OK) status = read_file(region, offset, &upload);
    upload_close(&upload);
    return status;
}

static Status write_file(const Region *region, size_t offset, Download *download) {
    const char *piece = NULL;
    for (size_t left = 0; left > 0 || download->remaining > 0;) {
        if (left == 0) TRY(download_next(download, &piece, &left));
        const off_t position = (off_t)(region->file_offset + offset);
        const ssize_t count = pwrite(region->file, piece, left, position);
        if (count <= 0) return fail_file(region, "written");
        piece += count;
        offset += (size_t)count;
        left -= (size_t)count;
    }
    return STATUS_OK;
}

Status region_write(const Region *region, size_t offset, const void *from, size_t bytes,
                    bool on_device) {
    Device *device = region->tenant->device;
    if (copies_directly(region, bytes, on_device))
        return device_copy(device, region->data + offset, from, bytes);
    Download download;
    Status status = download_open(&download, on_device ? device : NULL, from, bytes);
    if (status == STATUS_OK) status = write_file(region, offset, &download);
    download_close(&download);
    return status;
}

void region_slot_empty(Slot *slot) {
    region_release(((RegionSlot *)slot)->region);
}

Status regions_check_allowed(const Context *context) {
    if (context->may_share) return STATUS_OK;
    return fail(STATUS_FORBIDDEN, "shared memory needs --allow-shared-memory, a client on a Unix "
                                  "socket or on loopback, and under --tenants an \"shm_prefix\"");
}

Status region_find(Tenant *tenant, const char *name, Region **region) {
    Slot *slot = NULL;
    TRY(registry_open(&tenant->regions, name, ACCESS_READ, &slot));
    *region = ((RegionSlot *)slot)->region;
    if (*region) region_retain(*region);
    if (*region && (*region)->ttl > 0) (*region)->last_used = clock_now();
    slot_close(slot);
    return *region ? STATUS_OK : fail_unknown_region(name);
}

Status region_find_range(const Context *context, const SharedRange *range, Region **region) {
    TRY(regions_check_allowed(context));
    TRY(region_find(context->tenant, range->region, region));
    return region_check(*region, range->offset, range->bytes);
}
