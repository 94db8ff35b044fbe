// What both back ends work out from an update's gradients before anything moves.
#pragma once

#include "kernels/update.h"

#include <float.h>
#include <math.h>

#define SQUARES_SCALE 0x1p-600

HOST_DEVICE double gradient_norm(Squares squares, double grad_scale) {
    const double norm =
        isinf(squares.plain) ? sqrt(squares.scaled) / SQUARES_SCALE : sqrt(squares.plain);
    return norm / grad_scale;
}

// What gradients are multiplied by; as torch.nn.utils.clip_grad_norm_.
HOST_DEVICE double clipped_factor(double norm, double max_grad_norm, double grad_scale) {
    const double clip = max_grad_norm / (norm + 1e-6);
    return (clip > 1 ? 1 : clip) / grad_scale;
}

// The largest gradient that can be squared once multiplied by `factor`. With a factor of 0 only
// NaN and the infinities are beyond it.
HOST_DEVICE double gradient_limit(Datatype parameter, double factor) {
    const double root = parameter == DATATYPE_FP64 ? 0x1.fffffffffffffp511 : 0x1.fffffep63;
    return factor * DBL_MAX > root ? root / factor : DBL_MAX;
}

// Clipping keeps every gradient small enough to square, unless its own bound is not.
static inline bool needs_size_check(const Update *update) {
    return update->check_finite && (update->max_grad_norm == 0 || update->max_grad_norm > 0x1p63);
}

// The tensor that a chunk belongs to: the last that starts at or before it.
HOST_DEVICE size_t tensor_of_chunk(const UpdateTensor *tensors, size_t count, size_t chunk) {
    size_t low = 0;
    while (count > 1) {
        const size_t half = count / 2;
        if (tensors[low + half].first_chunk <= chunk) low += half;
        count -= half;
    }
    return low;
}
