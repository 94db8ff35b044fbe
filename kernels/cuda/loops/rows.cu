#include "kernels/cuda/loops/row_totals.cuh"
#include "kernels/cuda/loops/row_walk.cuh"

namespace {

// Keeps the compiler from giving each address that follows from a loop's count a register of its
// own, and from setting them all up for a loop that mostly runs once.
DEVICE void hide_count(int &count) {
    asm volatile("" : "+r"(count));
}

DEVICE void hide_count(int64_t & /*count*/) {}

// One thread's part in one row.
template <RowMode MODE, typename Walk>
struct RowShare {
    using Unit = typename Walk::Unit;
    using Position = typename Walk::Position;
    static constexpr int BATCH_UNITS = batch_units(MODE);
    static constexpr bool IS_LOSS = MODE == RowMode::ONE_CLASS || MODE == RowMode::SPREAD_CLASSES;

    const RowJob &job;
    const Team &team;
    Walk walk;
    Unit scores[BATCH_UNITS];
    Unit partners[BATCH_UNITS];
    Position target; // the row's class, if it has one

    // What result() needs of the totals.
    real reference;
    real by_exponential;
    real offset;
    bool counts;
    bool wrote_target;

    DEVICE_MEMBER bool reads_partners() const {
        return MODE == RowMode::SPREAD_CLASSES ? job.partner != nullptr
                                               : RowTotals<MODE>::HAS_PARTNERS;
    }

    DEVICE_MEMBER Position unit(Position batch, int k) const {
        return (batch * BATCH_UNITS + k) * static_cast<Position>(team.size) +
               static_cast<Position>(team.member);
    }

    DEVICE_MEMBER void load_units(Position batch, bool known_whole) {
#pragma unroll
        for (int k = 0; k < BATCH_UNITS; k++) {
            scores[k] = walk.load(job.x, unit(batch, k), true, known_whole);
            if (reads_partners())
                partners[k] = walk.load(job.partner, unit(batch, k), false, known_whole);
        }
    }

    DEVICE_MEMBER void load(Position batch) {
        if (Walk::SIZE > 1 && walk.are_whole(unit(batch, 0), unit(batch, BATCH_UNITS - 1)))
            load_units(batch, true);
        else
            load_units(batch, false);
    }

    DEVICE_MEMBER bool is_held(Position batch) const {
        return Walk::SIZE > 1 && batch < static_cast<Position>(job.held_batches);
    }

    // No other thread touches a thread's slots, so they need no barrier.
    template <bool KEEP>
    DEVICE_MEMBER void swap_with_shared(Position batch) {
        extern __shared__ uint4 held[];
        const unsigned units = reads_partners() ? 2 * BATCH_UNITS : BATCH_UNITS;
        Unit *slot = reinterpret_cast<Unit *>(held) +
                     static_cast<unsigned>(batch) * units * blockDim.x + threadIdx.x;
        const auto move = [&](Unit &own) {
            if (KEEP)
                *slot = own;
            else
                own = *slot;
            slot += blockDim.x;
        };
#pragma unroll
        for (int k = 0; k < BATCH_UNITS; k++) {
            move(scores[k]);
            if (reads_partners()) move(partners[k]);
        }
    }

    DEVICE_MEMBER bool exists(Position column) const {
        return column >= 0 && column < walk.length;
    }

    // For a loss, the class's weighted share of the target.
    DEVICE_MEMBER real partner(int k, int i, Position column) const {
        if (MODE != RowMode::SPREAD_CLASSES) return reads_partners() ? partners[k][i] : 0;
        if (!exists(column)) return 0;
        const ClassTargets &targets = job.targets;
        const real given = reads_partners() ? partners[k][i] : (column == target ? 1 : 0);
        return targets.weight<real>(column) *
               (given * targets.kept.as<real>() + targets.spread.as<real>());
    }

    // A reference that only rises in whole steps is rarely rounded, however long the row.
    DEVICE_MEMBER void add_batch(Totals<MODE, double> &totals, Position batch) const {
        const real largest = Unit::largest_of(scores);
        if (largest > totals.reference + 1) totals.raise_reference(largest);
        auto sums = RowTotals<MODE>::none(totals.reference);
#pragma unroll
        for (int n = 0; n < BATCH_UNITS * Walk::SIZE; n++) {
            const int k = n / Walk::SIZE;
            const int i = n % Walk::SIZE;
            const Position column = walk.column(unit(batch, k)) + i;
            sums.add_element(scores[k][i], partner(k, i, column));
        }
        totals.add(sums);
    }

    DEVICE_MEMBER RowTotals<MODE> read() {
        auto totals = Totals<MODE, double>::none();
#pragma unroll 1
        for (Position batch = 0; batch < static_cast<Position>(job.batches); batch++) {
            hide_count(batch);
            load(batch);
            if (is_held(batch)) swap_with_shared<true>(batch);
            add_batch(totals, batch);
        }
        auto rounded = RowTotals<MODE>::none(totals.reference);
        rounded.add(totals);
        return rounded;
    }

    DEVICE_MEMBER real result(int k, int i, Position column) const {
        const real score = scores[k][i] - reference;
        const real scaled = real_decay(score) * by_exponential;
        switch (MODE) {
        case RowMode::SOFTMAX: return scaled;
        case RowMode::LOG_SOFTMAX: return score - offset;
        case RowMode::SOFTMAX_GRADIENT: return scaled * (partners[k][i] - offset);
        case RowMode::LOG_SOFTMAX_GRADIENT: return partners[k][i] - scaled;
        case RowMode::ONE_CLASS: return counts ? scaled : 0;
        default: return counts ? scaled - partner(k, i, column) * offset : 0;
        }
    }

    DEVICE_MEMBER void write() {
#pragma unroll 1
        for (Position batch = static_cast<Position>(job.batches) - 1;;) {
            hide_count(batch);
#pragma unroll
            for (int k = 0; k < BATCH_UNITS; k++) {
                scores[k].forget_unpacked();
                if (reads_partners()) partners[k].forget_unpacked();
                real results[Walk::SIZE];
#pragma unroll
                for (int i = 0; i < Walk::SIZE; i++)
                    results[i] = result(k, i, walk.column(unit(batch, k)) + i);
                walk.store(job.result, unit(batch, k), results);
                if (MODE == RowMode::ONE_CLASS)
                    wrote_target |= unit(batch, k) == walk.unit_of(target);
            }
            if (--batch < 0) return;
            if (is_held(batch))
                swap_with_shared<false>(batch);
            else
                load(batch);
        }
    }

    DEVICE_MEMBER void run_softmax() {
        const RowTotals<MODE> totals = team.pool(read());
        reference = totals.reference;
        by_exponential =
            (MODE == RowMode::LOG_SOFTMAX_GRADIENT ? totals.partners : 1) / totals.exponentials;
        offset = MODE == RowMode::LOG_SOFTMAX ? real_log(totals.exponentials)
                                              : totals.partners / totals.exponentials;
        write();
    }

    DEVICE_MEMBER void take_target(int64_t given) {
        const bool has_index = job.targets.indices && walk.length > 0;
        target = static_cast<Position>(has_index ? job.targets.checked(given, team.row) : NO_CLASS);
        counts = has_index ? target != NO_CLASS : walk.length > 0;
    }

    DEVICE_MEMBER void run_loss() {
        const ClassTargets &targets = job.targets;
        const int64_t given =
            targets.indices && walk.length > 0 ? targets.given_index(team.row) : 0;
        if (MODE == RowMode::SPREAD_CLASSES) take_target(given);
        const RowTotals<MODE> own = read();
        // Only now, so that the row's loads need not wait for its index.
        if (MODE == RowMode::ONE_CLASS) take_target(given);
        const bool picks = MODE == RowMode::ONE_CLASS && counts;
        const real picked = picks ? load_real<real>(job.x, walk.datatype(), walk.index(target)) : 0;
        const real weight = picks ? targets.weight<real>(target) : 0;
        const real slope = job.result && counts ? targets.term_slope<real>(team.row) : 0;

        const RowTotals<MODE> totals = team.pool(own);
        reference = totals.reference;
        const real mass = picks ? weight : totals.partners;
        const real products = weight != 0 ? weight * (picked - reference) : totals.products;
        if (team.member == 0 && walk.length > 0)
            store_real(targets.terms, targets.term_datatype, team.row,
                       counts ? mass * real_log(totals.exponentials) - products : 0);
        by_exponential = mass * slope / totals.exponentials;
        offset = picks ? weight * slope : slope;
        if (!job.result) return;
        write();
        // Rewriting one element is cheaper than testing them all. Its own thread does, in order.
        if (picks && wrote_target)
            store_real(job.result, walk.datatype(), walk.index(target),
                       real_decay(picked - reference) * by_exponential - offset);
    }
};

template <RowMode MODE, typename Walk>
__global__ __launch_bounds__(MAX_ROW_BLOCK,
                             REAL_BITS == 32 && MODE != RowMode::SPREAD_CLASSES
                                 ? 2
                                 : 1) void PASS_NAME(take_row)(const __grid_constant__ RowJob job) {
    await_earlier_kernels();
    const Team team(job);
    RowShare<MODE, Walk> share = {job, team,
                                  Walk(job, team.row, team.row < job.axis.outer * job.axis.inner)};
    if constexpr (share.IS_LOSS)
        share.run_loss();
    else
        share.run_softmax();
}

template <RowMode MODE>
RowKernel *kernel_for(const RowJob &job) {
    if (!job.packed) return PASS_NAME(take_row)<MODE, StridedWalk>;
#if REAL_BITS == 32
    if (job.datatype == DATATYPE_FP16) return PASS_NAME(take_row)<MODE, PackedWalk<DATATYPE_FP16>>;
    if (job.datatype == DATATYPE_BF16) return PASS_NAME(take_row)<MODE, PackedWalk<DATATYPE_BF16>>;
#endif
    return PASS_NAME(take_row)<MODE, PackedWalk<REAL_DATATYPE>>;
}

} // namespace

RowKernel *PASS_NAME(row_kernel)(RowMode mode, const RowJob &job) {
    switch (mode) {
    case RowMode::SOFTMAX: return kernel_for<RowMode::SOFTMAX>(job);
    case RowMode::LOG_SOFTMAX: return kernel_for<RowMode::LOG_SOFTMAX>(job);
    case RowMode::SOFTMAX_GRADIENT: return kernel_for<RowMode::SOFTMAX_GRADIENT>(job);
    case RowMode::LOG_SOFTMAX_GRADIENT: return kernel_for<RowMode::LOG_SOFTMAX_GRADIENT>(job);
    case RowMode::ONE_CLASS: return kernel_for<RowMode::ONE_CLASS>(job);
    default: return kernel_for<RowMode::SPREAD_CLASSES>(job);
    }
}
