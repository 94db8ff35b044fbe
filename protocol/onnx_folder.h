// An ONNX file and its external data, from the disk. This needs no protobuf-c.
#pragma once

#include "protocol/onnx.h"

// Zero is an empty one.
typedef struct {
    OnnxSource source;
    Text model; // if it was read here
    OnnxBlob *external;
    size_t external_count;
} OnnxFolder;

// Reads the file at `path`, unless `folder->source.model` has it already, and the external data
// that it names. That must lie in its folder once links are followed, or in the blobs of the
// Hugging Face cache that the folder is in. Free it whatever the result.
Status onnx_folder_read(OnnxFolder *folder, const char *path, Meter meter);
void onnx_folder_free(OnnxFolder *folder);

// Appends a file of at most `limit` bytes. It refuses a pipe or a device, and never waits for one.
Status regular_file_read(const char *path, size_t limit, Text *text);
