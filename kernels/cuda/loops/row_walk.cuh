// The two ways to step through a row: by packs if it is contiguous, and otherwise by elements.
// Beyond the row's ends, scores read as minus infinity and their partners as zero.
#pragma once

#include "kernels/cuda/rows.cuh"
#include "kernels/math/real.h"

template <Datatype TYPE>
struct PackedWalk {
    using Unit = Pack<TYPE>;
    using Position = int;
    static constexpr int SIZE = Unit::SIZE;

    size_t start; // of the pack in which the row begins
    int lead;     // that pack's elements before the row
    int length;
    bool aligned;

    DEVICE_MEMBER PackedWalk(const RowJob &job, size_t row, bool exists)
        : start(row * job.axis.length / SIZE * SIZE),
          lead(static_cast<int>(row * job.axis.length % SIZE)),
          length(exists ? static_cast<int>(job.axis.length) : 0), aligned(job.aligned) {}

    // Of a unit's first element. It is negative where the row begins within the unit.
    DEVICE_MEMBER int column(int unit) const {
        return unit * SIZE - lead;
    }

    DEVICE_MEMBER int unit_of(int column) const {
        return (column + lead) / SIZE;
    }

    DEVICE_MEMBER size_t index(int column) const {
        return start + static_cast<unsigned>(column + lead);
    }

    DEVICE Datatype datatype() {
        return TYPE;
    }

    // Whether these two units and those between can each be moved with one instruction.
    DEVICE_MEMBER bool are_whole(int first, int last) const {
        return aligned && column(first) >= 0 && column(last) + SIZE <= length;
    }

    DEVICE_MEMBER Unit load(const void *data, int unit, bool scores, bool known_whole) const {
        const int first = column(unit);
        Unit pack;
        if (known_whole || are_whole(unit, unit))
            pack.load(data, index(first));
        else
            pack.load_part(data, index(first), -first, length - first,
                           scores ? Storage<TYPE>::MINUS_INFINITY : 0);
        return pack;
    }

    DEVICE_MEMBER void store(void *data, int unit, const real (&values)[SIZE]) const {
        const int first = column(unit);
        if (are_whole(unit, unit))
            Unit::of(values).store(data, index(first));
        else
            Unit::of(values).store_part(data, index(first), -first, length - first);
    }
};

struct StridedWalk {
    struct Unit {
        real value;

        DEVICE_MEMBER real operator[](int /*position*/) const {
            return value;
        }

        DEVICE void forget_unpacked() {}

        template <int COUNT>
        DEVICE real largest_of(const Unit (&units)[COUNT]) {
            real largest = units[0].value;
#pragma unroll
            for (int k = 1; k < COUNT; k++) largest = fmax(largest, units[k].value);
            return largest;
        }
    };
    using Position = int64_t;
    static constexpr int SIZE = 1;

    size_t start;
    size_t stride;
    int64_t length;
    Datatype type;

    DEVICE_MEMBER StridedWalk(const RowJob &job, size_t row, bool exists)
        : start(row_start(job.axis, row)), stride(job.axis.inner),
          length(exists ? static_cast<int64_t>(job.axis.length) : 0), type(job.datatype) {}

    DEVICE_MEMBER Datatype datatype() const {
        return type;
    }

    DEVICE_MEMBER bool are_whole(int64_t /*first*/, int64_t last) const {
        return last < length;
    }

    DEVICE int64_t column(int64_t unit) {
        return unit;
    }

    DEVICE int64_t unit_of(int64_t column) {
        return column;
    }

    DEVICE_MEMBER size_t index(int64_t column) const {
        return start + static_cast<size_t>(column) * stride;
    }

    DEVICE_MEMBER Unit load(const void *data, int64_t unit, bool scores, bool known_whole) const {
        if (known_whole || unit < length) return {load_real<real>(data, type, index(unit))};
        return {scores ? -REAL(INFINITY) : 0};
    }

    DEVICE_MEMBER void store(void *data, int64_t unit, const real (&values)[SIZE]) const {
        if (unit < length) store_real(data, type, index(unit), values[0]);
    }
};
