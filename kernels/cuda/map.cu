// Chooses among a formula's kernels, and lays the work out for it.
#include "kernels/cuda/channel_sums.cuh"
#include "kernels/cuda/map_arguments.cuh"

#include <numeric>

static const CudaFormula *kernels_for(const Map *map) {
    return map->formula->cuda[PRECISION_OF(map->datatype)];
}

static size_t pack_size(Datatype datatype) {
    return PACK_BYTES / datatype_size(datatype);
}

static bool is_fixed(const Operand *operand, const Shape *shape) {
    for (int i = 0; operand->data && i < shape->rank; i++)
        if (operand->strides[i] != 0) return false;
    return true;
}

// False if the packed kernels cannot walk the operand.
static bool pack_operand(const Map *map, const Operand *operand, PackedMap *packed,
                         PackedOperand *result) {
    if (!operand->data) return true;
    const bool has_rows = packed->run != 0;
    *result = {operand->data, has_rows ? operand->strides[0] - packed->run : 0};
    packed->aligned &=
        is_pack_aligned(operand->data) && result->gap % pack_size(map->datatype) == 0;
    return operand->datatype == map->datatype && operand->strides[has_rows] == 1;
}

static PackedMap without_operands(Lane *lane, const Map *map) {
    PackedMap packed = {shape_count(&map->shape), 0, true};
    for (int i = 0; i < MAX_MAP_PARAMETERS; i++)
        packed.parameters[i] = either_real(map->parameters[i]);
    packed.sum = grid_sum(lane, &map->sum, map->sum_divisor);
    return packed;
}

static FixedInput fixed_input(const Operand *input) {
    return {input->data, input->datatype, either_real(input->constant)};
}

static bool pack_operands(const Map *map, PackedMap *packed) {
    const Formula *formula = map->formula;
    const Shape *shape = &map->shape;
    if (shape->rank > (formula->input_count > 1 ? 2 : 1)) return false;
    if (shape->rank == 2) packed->run = shape->dims[1];
    bool fits = packed->run % pack_size(map->datatype) == 0 && !is_fixed(&map->inputs[0], shape);
    for (int k = 0; k < formula->input_count; k++) {
        if (is_fixed(&map->inputs[k], shape))
            packed->fixed[k] = fixed_input(&map->inputs[k]);
        else
            fits &= pack_operand(map, &map->inputs[k], packed, &packed->inputs[k]);
    }
    for (int k = 0; k < formula->output_count; k++)
        fits &= pack_operand(map, &map->outputs[k], packed, &packed->outputs[k]);
    return fits;
}

static void launch_strided(Lane *lane, const Map *map, const PackedMap *common) {
    StridedMap strided = {common->count, map->shape};
    memcpy(strided.inputs, map->inputs, sizeof map->inputs);
    memcpy(strided.outputs, map->outputs, sizeof map->outputs);
    memcpy(strided.parameters, common->parameters, sizeof common->parameters);
    strided.sum = common->sum;
    cuda_launch_untyped(lane, kernels_for(map)->strided,
                        grid_for_sum(divide_up(strided.count, BLOCK)), &strided);
}

static void launch_elementwise(Lane *lane, const Map *map) {
    PackedMap packed = without_operands(lane, map);
    if (!pack_operands(map, &packed)) {
        launch_strided(lane, map, &packed);
        return;
    }
    const int packs = packs_per_thread(datatype_size(map->datatype), map->formula->input_count,
                                       map->formula->loop == LOOP_SUM);
    const size_t tiles =
        divide_up(packed.count, BLOCK * pack_size(map->datatype) * static_cast<size_t>(packs));
    cuda_launch_untyped(lane, kernels_for(map)->packed[map->datatype],
                        map->sum.data ? grid_for_sum(tiles) : Grid{tiles}, &packed);
}

// Rows that are wide enough for a few blocks, and that start on a cache line if there are plenty.
static size_t channel_period(size_t repeat, size_t count, size_t pack) {
    constexpr size_t LEAST_PERIOD = 4096;
    size_t period = std::lcm(repeat, pack);
    while (2 * period <= count &&
           (period < LEAST_PERIOD || (period % (8 * pack) != 0 && count / period >= 64)))
        period *= 2;
    return period;
}

// A band is taller for a sum, where each leaves a row of partial sums, and for half types, where a
// thread's work on its channel's parameter is spread over fewer bytes.
static BandLayout band_layout(Axis axis, Datatype datatype, bool sums) {
    constexpr size_t ENOUGH_BLOCKS = 2048;
    const size_t pack = pack_size(datatype);
    const size_t count = axis.outer * axis.length * axis.inner;
    BandLayout layout = {axis.length, axis.length == 1 ? pack : axis.inner};
    layout.period = channel_period(layout.channels * layout.inner, count, pack);
    const size_t rows = divide_up(count, layout.period);
    layout.layers = sums && rows >= 64 ? BLOCK / WARP : 1;
    layout.width = BLOCK / layout.layers;
    layout.blocks_across = divide_up(layout.period, layout.width * pack);
    const size_t tallest =
        layout.layers * (sums ? 2UL : 1UL) * (datatype_is_half(datatype) ? 16UL : 6UL);
    const size_t wanted = min_size(divide_up(rows * layout.blocks_across, ENOUGH_BLOCKS), tallest);
    layout.band_rows = round_up(divide_up(rows, divide_up(rows, wanted)), 2UL * layout.layers);
    layout.bands = divide_up(rows, layout.band_rows);
    layout.folded = layout.inner % pack == 0;
    return layout;
}

static size_t run_tile(Datatype datatype) {
    return WARP * pack_size(datatype) * RUN_PACKS;
}

static size_t run_length(Axis axis) {
    return axis.length == 1 ? axis.outer * axis.inner : axis.inner;
}

// Long enough that the tiles at a run's ends, which are part empty, cost little.
static bool has_long_runs(Axis axis, Datatype datatype) {
    return run_length(axis) >= 4 * run_tile(datatype);
}

// A piece is longer where a band is taller.
static RunLayout run_layout(Axis axis, Datatype datatype, bool sums) {
    const size_t tile = run_tile(datatype);
    RunLayout layout = {axis.length, run_length(axis),
                        axis.length == 1 ? 1 : axis.outer * axis.length};
    const size_t lead = layout.inner % RUN_ALIGNMENT == 0 ? 0 : RUN_ALIGNMENT - 1;
    const size_t tiles = divide_up(lead + layout.inner, tile);
    layout.pieces = divide_up(tiles, (sums ? 2UL : 1UL) * (datatype_is_half(datatype) ? 2 : 1));
    layout.piece_length = divide_up(tiles, layout.pieces) * tile;
    return layout;
}

// The partial sums, as [outer, channels, inner].
static Axis partial_sums_of(Axis channels, Datatype datatype) {
    if (has_long_runs(channels, datatype)) {
        const RunLayout layout = run_layout(channels, datatype, true);
        return {layout.runs / layout.channels, layout.channels, layout.pieces};
    }
    const BandLayout layout = band_layout(channels, datatype, true);
    return {layout.bands * (layout.period / (layout.channels * layout.inner)), layout.channels,
            layout.folded ? layout.inner / pack_size(datatype) : layout.inner};
}

size_t cuda_channel_sum_scratch(Axis channels, Datatype datatype) {
    if (channels.outer * channels.length * channels.inner == 0) return 0;
    return partial_sums_scratch(partial_sums_of(channels, datatype), datatype_computed(datatype));
}

static void sum_channels(Lane *lane, const Map *map) {
    const Tensor sums = {map->scratch, datatype_computed(map->datatype)};
    add_partial_sums(lane, sums, partial_sums_of(map->channels, map->datatype), &map->sum,
                     map->sum_divisor * term_weight(datatype_size(sums.datatype)));
}

static void launch_channels(Lane *lane, const Map *map) {
    PackedMap packed = without_operands(lane, map);
    const bool sums = map->sum.data != nullptr;
    if (packed.count == 0) {
        const uint64_t zero = 0;
        if (sums) cuda_fill(lane, &map->sum, &zero);
        return;
    }
    for (int k = 0; k < map->formula->input_count; k++)
        if (k != CHANNEL_INPUT) pack_operand(map, &map->inputs[k], &packed, &packed.inputs[k]);
    for (int k = 0; k < map->formula->output_count; k++)
        pack_operand(map, &map->outputs[k], &packed, &packed.outputs[k]);
    packed.fixed[CHANNEL_INPUT] = fixed_input(&map->inputs[CHANNEL_INPUT]);
    void *partial_sums = sums ? map->scratch : nullptr;
    if (has_long_runs(map->channels, map->datatype)) {
        const RunLayout layout = run_layout(map->channels, map->datatype, sums);
        const ChannelMap<RunLayout> job = {packed, layout, partial_sums};
        cuda_launch_untyped(lane, kernels_for(map)->runs[map->datatype],
                            {divide_up(layout.runs * layout.pieces, BLOCK / WARP)}, &job);
    } else {
        const BandLayout layout = band_layout(map->channels, map->datatype, sums);
        const ChannelMap<BandLayout> job = {packed, layout, partial_sums};
        cuda_launch_untyped(lane, kernels_for(map)->packed[map->datatype],
                            {layout.bands * layout.blocks_across}, &job);
    }
    if (sums) sum_channels(lane, map);
}

void cuda_map(Lane *lane, const Map *map) {
    const LoopKind loop = map->formula->loop;
    (loop == LOOP_MAP || loop == LOOP_SUM ? launch_elementwise : launch_channels)(lane, map);
}
