// The body of Triton's `load`: {"parameters": {"config": JSON, "file:1/model.onnx": BASE64, ...}}.
#pragma once

#include "daemon/import/triton_config.h"
#include "protocol/json_document.h"
#include "protocol/onnx.h"

typedef struct {
    bool has_config;
    TritonConfig config;
    uint64_t version; // that `source` is; 0 if there are no files
    OnnxSource source;

    JsonDocument document;
    Text envelope; // the body without its files
    OnnxBlob *files;
    size_t file_count;
} LoadRequest;

// The files are decoded where they lie in `body`, which may be empty. Free it whatever the result.
Status load_request_parse(LoadRequest *request, Text *body, Meter meter);
void load_request_free(LoadRequest *request);
