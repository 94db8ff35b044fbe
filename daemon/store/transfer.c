#include "daemon/store/transfer.h"

#include <stdlib.h>
#include <string.h>

enum { HALF = LANE_STAGING_BYTES / 2 };

static Status relay_open(Relay *relay, Device *device, size_t size) {
    *relay = (Relay){.device = device};
    if (!device || device->backend->is_host || size == 0) return STATUS_OK;
    relay->lane = lane_pool_try_lease(&device->transfer);
    relay->halves = relay->lane ? relay->lane->staging : malloc(LANE_STAGING_BYTES);
    if (!relay->halves) return fail_out_of_host_memory();
    // Counted and never refused: a connection has one at most, and a full tenant must still read.
    if (!relay->lane) device->host_used += LANE_STAGING_BYTES;
    return STATUS_OK;
}

static char *relay_half(const Relay *relay) {
    return relay->halves + (relay->on_second_half ? HALF : 0);
}

static Status relay_wait(const Relay *relay) {
    return relay->lane ? relay->lane->backend->finish(relay->lane) : STATUS_OK;
}

static Status relay_start_copy(const Relay *relay, void *to, const void *from, size_t bytes) {
    if (!relay->lane) return device_copy(relay->device, to, from, bytes);
    relay->lane->backend->copy(relay->lane, to, from, bytes);
    return STATUS_OK;
}

static Status relay_close(Relay *relay) {
    const Status status = relay_wait(relay);
    if (relay->lane) {
        lane_pool_return(&relay->device->transfer, relay->lane);
    } else if (relay->halves) {
        free(relay->halves);
        relay->device->host_used -= LANE_STAGING_BYTES;
    }
    *relay = (Relay){0};
    return status;
}

Status upload_open(Upload *upload, Device *device, void *to, size_t size) {
    *upload = (Upload){.to = to, .size = size};
    return relay_open(&upload->relay, device, size);
}

char *upload_room(const Upload *upload, size_t *capacity) {
    *capacity = upload->size - upload->received;
    if (!upload->relay.halves) return upload->to + upload->received;
    const size_t waiting = upload->received - upload->sent;
    *capacity = min_size(*capacity, HALF - waiting);
    return relay_half(&upload->relay) + waiting;
}

Status upload_advance(Upload *upload, size_t count) {
    Relay *relay = &upload->relay;
    upload->received += count;
    const size_t waiting = upload->received - upload->sent;
    if (!relay->halves) upload->landed = upload->received;
    if (!relay->halves || (waiting < HALF && upload->received < upload->size)) return STATUS_OK;
    if (upload->sent > 0) TRY(relay_wait(relay));
    upload->landed = upload->sent;
    TRY(relay_start_copy(relay, upload->to + upload->sent, relay_half(relay), waiting));
    upload->sent = upload->received;
    relay->on_second_half = !relay->on_second_half;
    return STATUS_OK;
}

Status upload_write(Upload *upload, const void *bytes, size_t count) {
    if (count > upload->size - upload->received)
        return fail(STATUS_SHAPE_MISMATCH, "the data is longer than the %zu bytes of its shape",
                    upload->size);
    for (size_t done = 0, length = 0; done < count; done += length) {
        char *room = upload_room(upload, &length);
        length = min_size(length, count - done);
        memcpy(room, (const char *)bytes + done, length);
        TRY(upload_advance(upload, length));
    }
    return STATUS_OK;
}

static Status write_to_upload(void *upload, const void *bytes, size_t count) {
    return upload_write(upload, bytes, count);
}

Sink upload_sink(Upload *upload) {
    return (Sink){write_to_upload, upload};
}

Status upload_finish(Upload *upload) {
    TRY(relay_close(&upload->relay));
    if (upload->received == upload->size) return STATUS_OK;
    return fail(STATUS_SHAPE_MISMATCH, "the data has %zu bytes, and its shape needs %zu",
                upload->received, upload->size);
}

void upload_close(Upload *upload) {
    relay_close(&upload->relay);
}

static Status prefetch(const Download *download) {
    if (!download->relay.halves || download->remaining == 0) return STATUS_OK;
    return relay_start_copy(&download->relay, relay_half(&download->relay), download->from,
                            min_size(download->remaining, HALF));
}

Status download_open(Download *download, Device *device, const void *from, size_t size) {
    *download = (Download){.from = from, .remaining = size};
    TRY(relay_open(&download->relay, device, size));
    return prefetch(download);
}

Status download_next(Download *download, const char **bytes, size_t *count) {
    Relay *relay = &download->relay;
    *bytes = relay->halves ? relay_half(relay) : download->from;
    *count = relay->halves ? min_size(download->remaining, HALF) : download->remaining;
    if (*count == 0) return STATUS_OK;
    TRY(relay_wait(relay));
    download->from += *count;
    download->remaining -= *count;
    relay->on_second_half = !relay->on_second_half;
    return prefetch(download);
}

void download_close(Download *download) {
    relay_close(&download->relay);
}

Status download_to(Sink sink, Device *device, const void *from, size_t size) {
    Download download;
    Status status = download_open(&download, device, from, size);
    while (status == STATUS_OK && download.remaining > 0) {
        const char *bytes = NULL;
        size_t count = 0;
        status = download_next(&download, &bytes, &count);
        if (status == STATUS_OK) status = sink.write(sink.context, bytes, count);
    }
    download_close(&download);
    return status;
}
