// The elements that one thread takes through a formula at a time: a few packs of each operand.
#pragma once

#include "kernels/cuda/map_arguments.cuh"
#include "kernels/math/real.h"

struct Parameters {
    real values[MAX_MAP_PARAMETERS];

    DEVICE_MEMBER explicit Parameters(const EitherReal *given) {
#pragma unroll
        for (int i = 0; i < MAX_MAP_PARAMETERS; i++) values[i] = given[i].as<real>();
    }
};

constexpr real TERM_WEIGHT = static_cast<real>(term_weight(sizeof(real)));

// F has INPUTS, OUTPUTS, LOOP and apply(in, out, parameters).
template <typename F, Datatype TYPE, int PACKS>
struct Tile {
    using P = Pack<TYPE>;
    static constexpr bool HAS_CHANNELS = F::LOOP == LOOP_CHANNELS || F::LOOP == LOOP_CHANNEL_SUM;

    const PackedMap &map;
    size_t first;
    size_t spacing; // between its packs
    size_t begin;   // elements before this are not its own,
    size_t end;     // nor those from here on
    bool whole;
    size_t rows[PACKS];
    P inputs[F::INPUTS][PACKS];

    // Every load is issued before any is used.
    DEVICE_MEMBER Tile(const PackedMap &map, size_t first, size_t spacing, size_t begin, size_t end)
        : map(map), first(first), spacing(spacing), begin(begin), end(end),
          whole(map.aligned && first >= begin && index(PACKS - 1) + P::SIZE <= end), rows{},
          inputs{} {
        const bool has_gaps = !HAS_CHANNELS && F::INPUTS > 1 && map.run != 0;
        // The usual case is compiled apart, with rows known to be 0.
        if (whole && !has_gaps) {
            load<true>();
            return;
        }
#pragma unroll
        for (int pack = 0; has_gaps && pack < PACKS; pack++) rows[pack] = index(pack) / map.run;
        if (whole)
            load<true>();
        else
            load<false>();
    }

    DEVICE_MEMBER size_t index(int pack) const {
        return first + static_cast<size_t>(pack) * spacing;
    }

    DEVICE_MEMBER size_t offset(const PackedOperand &operand, int pack) const {
        return index(pack) + rows[pack] * operand.gap;
    }

    DEVICE_MEMBER int lead(int pack) const {
        return elements_before(begin, index(pack), P::SIZE);
    }

    DEVICE_MEMBER int length(int pack) const {
        return elements_before(end, index(pack), P::SIZE);
    }

    DEVICE_MEMBER bool is_loaded(int input) const {
        return input == 0 ||
               (HAS_CHANNELS ? input != CHANNEL_INPUT : map.inputs[input].data != nullptr);
    }

    template <bool WHOLE>
    DEVICE_MEMBER void load() {
#pragma unroll
        for (int k = 0; k < F::INPUTS; k++) {
            if (!is_loaded(k)) continue;
            const PackedOperand &input = map.inputs[k];
#pragma unroll
            for (int pack = 0; pack < PACKS; pack++) {
                if constexpr (WHOLE)
                    inputs[k][pack].load_once(input.data, offset(input, pack));
                else
                    inputs[k][pack].load_part(input.data, offset(input, pack), lead(pack),
                                              length(pack));
            }
        }
    }

    DEVICE_MEMBER void store(const PackedOperand &output, int pack,
                             const real (&values)[P::SIZE]) const {
        if (whole)
            P::of(values).store(output.data, offset(output, pack));
        else
            P::of(values).store_part(output.data, offset(output, pack), lead(pack), length(pack));
    }

    // Zeroes the terms of elements that are not its own.
    DEVICE_MEMBER void clear_others(int pack, real (&terms)[P::SIZE]) const {
#pragma unroll
        for (int i = 0; i < P::SIZE; i++)
            if (i < lead(pack) || i >= length(pack)) terms[i] = 0;
    }

    // unloaded(k, i) stands in for element i of input k; add(i, term) gets each weighted output 0.
    template <typename Unloaded, typename Add>
    DEVICE_MEMBER void apply(const Parameters &parameters, Unloaded unloaded, Add add) const {
#pragma unroll
        for (int pack = 0; pack < PACKS; pack++) {
            real outputs[F::OUTPUTS][P::SIZE];
#pragma unroll
            for (int i = 0; i < P::SIZE; i++) {
                real in[F::INPUTS];
                real out[F::OUTPUTS];
#pragma unroll
                for (int k = 0; k < F::INPUTS; k++)
                    in[k] = inputs[k][pack].element_or(i, is_loaded(k), unloaded(k, i));
                F::apply(in, out, parameters.values);
#pragma unroll
                for (int k = 0; k < F::OUTPUTS; k++) outputs[k][i] = out[k];
            }
#pragma unroll
            for (int k = 0; k < F::OUTPUTS; k++)
                if (map.outputs[k].data) store(map.outputs[k], pack, outputs[k]);
            if (!whole) clear_others(pack, outputs[0]);
#pragma unroll
            for (int i = 0; i < P::SIZE; i++) add(i, outputs[0][i] * TERM_WEIGHT);
        }
    }
};
