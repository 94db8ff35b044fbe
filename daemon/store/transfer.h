// Bytes to and from device memory, at a socket's pace and in bounded host memory.
//
// The host works on one half of a transfer lane's staging while the other half is being copied.
// Nobody waits for such a lane, since a stalled client may hold it: if none is idle, the halves are
// on the heap and each copy borrows a compute lane. Memory that the host can address needs neither.
#pragma once

#include "daemon/store/device.h"
#include "protocol/sink.h"

typedef struct {
    Device *device;
    Lane *lane;
    char *halves; // NULL: the host addresses the memory itself
    bool on_second_half;
} Relay;

// Zero is a closed one. Close it whatever happens, and before its memory is released.
typedef struct {
    Relay relay;
    char *to;
    size_t size;
    size_t received;
    size_t sent;
    size_t landed; // in its memory, where other threads can read them
} Upload;

// With no device, `to` is host memory.
Status upload_open(Upload *upload, Device *device, void *to, size_t size);
// Where the next bytes go and how many fit, for a caller that then reports them.
char *upload_room(const Upload *upload, size_t *capacity);
Status upload_advance(Upload *upload, size_t count);
Status upload_write(Upload *upload, const void *bytes, size_t count);
Sink upload_sink(Upload *upload);
// Checks that all has arrived, waits for it to reach the device, and closes.
Status upload_finish(Upload *upload);
void upload_close(Upload *upload);

// The same rules hold.
typedef struct {
    Relay relay;
    const char *from;
    size_t remaining;
} Download;

Status download_open(Download *download, Device *device, const void *from, size_t size);
// The next piece, valid until the next call; empty at the end. It never splits an element.
Status download_next(Download *download, const char **bytes, size_t *count);
void download_close(Download *download);
// All three, for a caller that takes the pieces as they come.
Status download_to(Sink sink, Device *device, const void *from, size_t size);
