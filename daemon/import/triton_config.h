// A model's configuration for Triton. What only tunes Triton is ignored, and what would change the
// model's results is STATUS_UNSUPPORTED.
#pragma once

#include "daemon/graph/precision.h"
#include "protocol/meter.h"
#include "protocol/name.h"

#include <stdint.h>

enum { MAX_CONFIG_BYTES = 1 << 20 };

// Zero is that of a model that has none.
typedef struct {
    char file_name[MAX_NAME_BYTES + 1]; // empty: model.onnx
    uint64_t version;                   // to be served; 0: the highest

    // From its `parameters`.
    bool has_options;
    Precision precision;
    bool refuses_batching;
    uint64_t keep; // 0: the default
} TritonConfig;

typedef enum { CONFIG_AS_JSON, CONFIG_AS_TEXT } ConfigFormat;

// `text` ends in a NUL.
Status triton_config_read(const char *text, size_t size, ConfigFormat format, Meter meter,
                          TritonConfig *config);

static inline const char *triton_file_name(const TritonConfig *config) {
    return config->file_name[0] ? config->file_name : "model.onnx";
}

// The version that a folder of this name holds, or 0. As in Triton, "01" is none.
uint64_t triton_version_of(const char *name, size_t length);
