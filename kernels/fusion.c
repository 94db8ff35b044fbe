#include "kernels/fusion.h"

Axis fusion_parts_axis(const Fusion *fusion, size_t output, SumParts parts) {
    const AccessPattern access = fusion->outputs[output].access;
    switch (access_extent(access)) {
    case EXTENT_SCALAR: return (Axis){1, parts.of_total, 1};
    case EXTENT_ELEMENT: return (Axis){1, parts.of_column, fusion->columns};
    default: return (Axis){access.length, fusion_rows(fusion) / access.length * parts.of_row, 1};
    }
}

size_t fusion_parts_offset(const Fusion *fusion, size_t output, SumParts parts) {
    size_t bytes = 0;
    for (size_t i = 0; i < output; i++) {
        if (!fusion->outputs[i].is_sum) continue;
        const Axis axis = fusion_parts_axis(fusion, i, parts);
        bytes += round_up(axis.outer * axis.length * axis.inner * sizeof(double), DEVICE_ALIGNMENT);
    }
    return bytes;
}
