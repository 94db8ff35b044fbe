// Chooses among a formula's kernels, and lays the work out for it.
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
static ChannelLayout channel_layout(Axis axis, Datatype datatype, bool sums) {
    constexpr size_t ENOUGH_BLOCKS = 2048;
    const size_t pack = pack_size(datatype);
    const size_t count = axis.outer * axis.length * axis.inner;
    ChannelLayout layout = {axis.length, axis.length == 1 ? WARP * pack : axis.inner};
    layout.period = channel_period(layout.channels * layout.inner, count, pack);
    layout.blocks_across = divide_up(layout.period, BLOCK * pack);
    const size_t rows = divide_up(count, layout.period);
    const size_t tallest = (sums ? 4 : 1) * (datatype_is_half(datatype) ? 16UL : 6UL);
    const size_t wanted = min_size(divide_up(rows * layout.blocks_across, ENOUGH_BLOCKS), tallest);
    layout.band_rows = round_up(divide_up(rows, max_size(rows / wanted, 1)), 2);
    layout.bands = divide_up(rows, layout.band_rows);
    layout.folded = static_cast<unsigned>(layout.inner % pack != 0 ? 1 : pack);
    if (layout.inner % (WARP * pack) == 0) layout.folded *= WARP;
    return layout;
}

// The partial sums are [groups, channels, inner]. Summing each run of `inner` leaves doubles.
struct ChannelScratch { // NOLINT(misc-use-internal-linkage): no other file has this name
    size_t groups;
    size_t inner;
    size_t run_sums_offset;
    size_t bytes;
};

static ChannelScratch channel_scratch(const ChannelLayout &layout, Datatype datatype) {
    ChannelScratch scratch = {layout.bands * (layout.period / (layout.channels * layout.inner)),
                              layout.inner / layout.folded};
    const size_t runs = scratch.groups * layout.channels;
    scratch.run_sums_offset = round_up(
        runs * scratch.inner * datatype_size(datatype_computed(datatype)), DEVICE_ALIGNMENT);
    scratch.bytes = scratch.run_sums_offset + (scratch.inner > 1 ? runs * sizeof(double) : 0);
    return scratch;
}

size_t cuda_channel_sum_scratch(Axis channels, Datatype datatype) {
    if (channels.outer * channels.length * channels.inner == 0) return 0;
    return channel_scratch(channel_layout(channels, datatype, true), datatype).bytes;
}

static void sum_channels(Lane *lane, const Map *map, const ChannelLayout &layout) {
    const ChannelScratch scratch = channel_scratch(layout, map->datatype);
    Tensor sums = {map->scratch, datatype_computed(map->datatype)};
    const double divisor = map->sum_divisor * term_weight(datatype_size(sums.datatype));
    if (scratch.inner > 1) {
        const Tensor run_sums = {static_cast<char *>(map->scratch) + scratch.run_sums_offset,
                                 DATATYPE_FP64};
        cuda_sum_axis(lane, &sums, {scratch.groups * layout.channels, scratch.inner, 1}, &run_sums,
                      1);
        sums = run_sums;
    }
    cuda_sum_axis(lane, &sums, {1, scratch.groups, layout.channels}, &map->sum, divisor);
}

static void launch_channels(Lane *lane, const Map *map) {
    ChannelMap job = {without_operands(lane, map)};
    if (job.map.count == 0) {
        const uint64_t zero = 0;
        if (map->sum.data) cuda_fill(lane, &map->sum, &zero);
        return;
    }
    for (int k = 0; k < map->formula->input_count; k++)
        if (k != CHANNEL_INPUT) pack_operand(map, &map->inputs[k], &job.map, &job.map.inputs[k]);
    for (int k = 0; k < map->formula->output_count; k++)
        pack_operand(map, &map->outputs[k], &job.map, &job.map.outputs[k]);
    job.map.fixed[CHANNEL_INPUT] = fixed_input(&map->inputs[CHANNEL_INPUT]);
    job.layout = channel_layout(map->channels, map->datatype, map->sum.data != nullptr);
    job.partial_sums = map->sum.data ? map->scratch : nullptr;
    cuda_launch_untyped(lane, kernels_for(map)->packed[map->datatype],
                        {job.layout.bands * job.layout.blocks_across}, &job);
    if (map->sum.data) sum_channels(lane, map, job.layout);
}

void cuda_map(Lane *lane, const Map *map) {
    const LoopKind loop = map->formula->loop;
    (loop == LOOP_MAP || loop == LOOP_SUM ? launch_elementwise : launch_channels)(lane, map);
}
