// Makes a whole ONNX file of a skeleton, but for gaps into which its weights' bytes go.
#pragma once

#include "protocol/onnx.h"

typedef struct {
    size_t initializer; // its place in the file
    size_t bytes;
    size_t position; // in the text; it is set here
} OnnxGap;

// `gaps` are in the order of their initializers. The skeleton is one that we wrote.
Status onnx_write_around(OnnxBlob skeleton, OnnxGap *gaps, size_t count, Text *text);
