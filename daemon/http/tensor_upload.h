// The body of a PUT, as JSON, .npy or raw bytes, on its way into a new buffer.
#pragma once

#include "daemon/http/spool.h"
#include "daemon/service/tensors.h"
#include "daemon/store/transfer.h"
#include "protocol/npy.h"
#include "protocol/tensor_json.h"

typedef enum { FORMAT_JSON, FORMAT_RAW, FORMAT_NPY } TensorFormat;

typedef enum {
    UPLOAD_SNIFFING, // for NumPy's magic
    UPLOAD_NPY_HEADER,
    UPLOAD_SPOOLING, // JSON, or .npy data that must be converted
    UPLOAD_STREAMING,
} UploadStage;

// The caller fills the first part. Close it whatever happens.
typedef struct {
    Tenant *tenant;
    TensorFormat format;
    bool may_be_npy;   // the format was not stated, and yields to NumPy's magic
    TensorJson stated; // the datatype and shape, as far as they are given
    size_t body_bytes; // SIZE_MAX if unknown; raw data then needs a stated shape
    size_t max_json;

    UploadStage stage;
    Spool spool;
    NpyHeader npy;
    Upload transfer;
    Contents contents;
} TensorUpload;

Status tensor_upload_open(TensorUpload *upload);
Status tensor_upload_write(TensorUpload *upload, const char *bytes, size_t count);
// Completes `contents`.
Status tensor_upload_finish(TensorUpload *upload);
// In place of all three, for a request that has no body.
Status tensor_upload_read_fill(const TensorUpload *upload, const char *value, Fill *fill);
void tensor_upload_close(TensorUpload *upload);
