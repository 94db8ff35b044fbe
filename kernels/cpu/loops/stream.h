// One task's way through a map's operand, a block at a time, whatever its strides and type.
#pragma once

#include "kernels/cpu/loops/block.h"

typedef struct {
    Block block;
    const Operand *operand;
    const Shape *shape;
    bool dense;      // which spares the divisions that find an element
    size_t repeated; // the offset of the element that fills the block, if one does
} Stream;

#define stream_open PASS_NAME(stream_open)
#define stream_gather PASS_NAME(stream_gather)
#define stream_target PASS_NAME(stream_target)
#define stream_scatter PASS_NAME(stream_scatter)

void stream_open(Stream *stream, const Operand *operand, const Shape *shape);

// An input's `count` elements from `first`, as whole vectors.
const real *stream_gather(Stream *stream, size_t first, size_t count);

// Where to write an output's elements. If that is the stream's block, scatter them afterwards.
real *stream_target(Stream *stream, size_t first, size_t count);
void stream_scatter(const Stream *stream, size_t first, size_t count);
