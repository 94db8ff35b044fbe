// A safetensors body, on its way into a new buffer for each tensor.
#pragma once

#include "daemon/http/spool.h"
#include "daemon/service/collections.h"
#include "daemon/store/transfer.h"
#include "protocol/safetensors.h"

// The caller fills the first part. Close it whatever happens.
typedef struct {
    Tenant *tenant;
    size_t body_bytes;  // SIZE_MAX if unknown
    const char *prefix; // for each name

    Spool head;
    SafetensorsHeader header;
    bool has_header;
    Collection collection; // in the order of the header's entries
    size_t filling;
    Upload transfer;
} SafetensorsUpload;

Status safetensors_upload_write(SafetensorsUpload *upload, const char *bytes, size_t count);
// How much of the data is on the device.
size_t safetensors_upload_landed(const SafetensorsUpload *upload);
Status safetensors_upload_finish(SafetensorsUpload *upload);
void safetensors_upload_close(SafetensorsUpload *upload);
