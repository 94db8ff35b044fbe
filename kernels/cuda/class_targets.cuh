// What cross_entropy's and nll_loss's kernels need to know of a row besides its scores.
#pragma once

#include "kernels/cuda/pack.cuh"

constexpr int64_t NO_CLASS = -1;

struct ClassTargets {
    const void *indices; // NULL: the targets are probabilities
    Datatype index_datatype;
    int64_t ignored_index;
    size_t classes;
    const void *weights;
    Datatype datatype;
    EitherReal kept;   // how much of a target smoothing leaves
    EitherReal spread; // and how much it gives to each class

    void *terms; // one for each row
    Datatype term_datatype;
    const void *upstream; // of term_datatype
    bool reduced;
    double divisor;                // of the sum of the terms...
    const double *weighed_divisor; // ...unless a kernel has worked it out
    Faults faults;

    DEVICE_MEMBER int64_t given_index(size_t row) const {
        return load_integer(indices, index_datatype, row);
    }

    // NO_CLASS for a row that does not count.
    DEVICE_MEMBER int64_t checked(int64_t index, size_t row) const {
        const bool wrapped = index < 0 && index_datatype == DATATYPE_UINT64;
        if (index == ignored_index && !wrapped) return NO_CLASS;
        if (static_cast<uint64_t>(index) < classes) return index;
        faults.record(row, FAULT_BAD_INDEX);
        return NO_CLASS;
    }

    template <typename Real>
    DEVICE_MEMBER Real weight(int64_t index) const {
        return weights ? load_real<Real>(weights, datatype, static_cast<size_t>(index)) : 1;
    }

    DEVICE_MEMBER double sum_divisor() const {
        return weighed_divisor ? *weighed_divisor : divisor;
    }

    // The loss's derivative by a row's term.
    template <typename Real>
    DEVICE_MEMBER Real term_slope(size_t row) const {
        const Real given =
            upstream ? load_real<Real>(upstream, term_datatype, reduced ? 0 : row) : 1;
        return given / static_cast<Real>(sum_divisor());
    }
};

// The index of a row's first element. Its others follow `axis.inner` apart.
DEVICE size_t row_start(const Axis &axis, size_t row) {
    return row / axis.inner * axis.length * axis.inner + row % axis.inner;
}
