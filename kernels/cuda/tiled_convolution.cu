// Convolutions of half types by a kernel of our own, since cuDNN does not promise that its ReLU
// lets NaN through. It also needs no plan, so a new size costs nothing.
#include "kernels/cuda/convolution_tile.cuh"

namespace {

// A tile reads whole packs of channels. Where there are none, as in a network's first layer, each
// row of a window is first copied out as one tap, with zeros to fill its last pack.
constexpr size_t LONGEST_UNFOLDED = 256;

bool needs_unfolding(const Convolution &convolution) {
    return convolution.inputs % PACK_HALVES != 0;
}

Convolution unfolded(Convolution convolution) {
    Slide &across = convolution.slides[ACROSS];
    convolution.inputs = round_up(convolution.inputs * across.taps, PACK_HALVES);
    across = {across.output, across.output, 1, 1, 0, 1};
    return convolution;
}

// Windows that lie end to end, as a vision transformer's patches do, are unfolded as they are.
bool lies_unfolded(const Convolution &convolution) {
    const Slide &across = convolution.slides[ACROSS];
    return across.stride == across.taps && across.padding == 0 &&
           across.input == across.output * across.taps &&
           convolution.inputs * across.taps % PACK_HALVES == 0;
}

struct Unfolding {
    const uint16_t *from;
    uint16_t *to;
    uint32_t packs;
    uint32_t line; // these count elements
    uint32_t stride;
    uint32_t padding;
    uint32_t window;
    Divider window_packs;
    Divider windows; // to a line
};

struct UnfoldingJob {
    Unfolding x;
    Unfolding weight;
};

__global__ void unfold(const __grid_constant__ UnfoldingJob job) {
    await_earlier_kernels();
    FOR_GRID(item, size_t{job.x.packs} + job.weight.packs) {
        const bool is_of_x = item < job.x.packs;
        const Unfolding &work = is_of_x ? job.x : job.weight;
        const auto pack = static_cast<uint32_t>(is_of_x ? item : item - job.x.packs);
        uint32_t line = pack;
        const uint32_t first = work.window_packs.take_remainder(line) * PACK_HALVES;
        const uint32_t start =
            work.windows.take_remainder(line) * work.stride - work.padding + first;
        const uint16_t *from = work.from + size_t{line} * work.line;
        uint32_t words[4] = {};
#pragma unroll
        for (uint32_t i = 0; i < PACK_HALVES; i++)
            if (first + i < work.window && start + i < work.line)
                words[i / 2] |= uint32_t{from[start + i]} << i % 2 * 16;
        reinterpret_cast<uint4 *>(work.to)[pack] = {words[0], words[1], words[2], words[3]};
    }
}

uint32_t narrow(size_t number) {
    return static_cast<uint32_t>(number);
}

size_t room_for(size_t halves) {
    return round_up(halves * sizeof(uint16_t), DEVICE_ALIGNMENT);
}

Convolution unfold_into_scratch(Lane *lane, const Convolution &given) {
    Convolution made = unfolded(given);
    if (lies_unfolded(given)) return made;
    made.x = given.scratch;
    made.weight = static_cast<char *>(given.scratch) + room_for(convolution_x_count(&made));
    const Slide &across = given.slides[ACROSS];
    const uint32_t window = narrow(across.taps * given.inputs);
    const Divider window_packs = divider_by(made.inputs / PACK_HALVES);
    const UnfoldingJob job = {
        {static_cast<const uint16_t *>(given.x), static_cast<uint16_t *>(made.x),
         narrow(convolution_x_count(&made) / PACK_HALVES), narrow(across.input * given.inputs),
         narrow(across.stride * given.inputs), narrow(across.padding * given.inputs), window,
         window_packs, divider_by(across.output)},
        {static_cast<const uint16_t *>(given.weight), static_cast<uint16_t *>(made.weight),
         narrow(convolution_weight_count(&made) / PACK_HALVES), window, 0, 0, window, window_packs,
         divider_by(1)}};
    cuda_launch(lane, unfold, grid_over(size_t{job.x.packs} + job.weight.packs), job);
    return made;
}

// The kernels count in 32 bits.
bool is_small_enough(const Convolution &convolution) {
    bool fits =
        max_size(max_size(convolution_x_count(&convolution), convolution_y_count(&convolution)),
                 convolution_weight_count(&convolution)) <= INT32_MAX;
    for (const Slide &slide : convolution.slides)
        fits = fits && slide.input + 2 * slide.padding < 1 << 22;
    return fits;
}

TileSlide tile_slide(const Slide &slide) {
    return {narrow(slide.input), narrow(slide.stride), narrow(slide.padding),
            narrow(slide.dilation), divider_by(slide.output)};
}

TileJob job_for(const Convolution &convolution) {
    const auto halves = [](const void *data) { return static_cast<const uint16_t *>(data); };
    return {halves(convolution.x),
            halves(convolution.weight),
            convolution.has_bias ? halves(convolution.bias) : nullptr,
            convolution.has_residual ? halves(convolution.residual) : nullptr,
            static_cast<uint16_t *>(convolution.y),
            narrow(convolution.images * output_area(convolution.slides)),
            narrow(convolution.outputs),
            narrow(convolution_depth(&convolution)),
            divider_by(convolution.inputs),
            divider_by(convolution.slides[ACROSS].taps),
            tile_slide(convolution.slides[DOWN]),
            tile_slide(convolution.slides[ACROSS]),
            convolution.clamps ? static_cast<float>(convolution.lowest) : -INFINITY,
            convolution.clamps ? static_cast<float>(convolution.highest) : INFINITY};
}

// A Tiling, at run time.
struct TileKernel {
    void (*fp16)(TileJob);
    void (*bf16)(TileJob);
    size_t rows;
    size_t columns;
    unsigned threads;
    size_t stages;
    size_t stage_bytes;
    size_t sums_bytes;
};

template <typename T>
TileKernel kernel_for() {
    return {convolve_tile<DATATYPE_FP16, T>,
            convolve_tile<DATATYPE_BF16, T>,
            T::ROWS,
            T::COLUMNS,
            T::THREADS,
            T::STAGES,
            T::STAGE_BYTES,
            T::SUMS_BYTES};
}

size_t tile_count(const TileJob &job, const TileKernel &kernel) {
    return divide_up(job.pixels, kernel.rows) * divide_up(job.outputs, kernel.columns);
}

constexpr size_t SLICES_WORTH_SPLITTING = 8;

// The largest that gives every multiprocessor work, as measured on an H200.
TileKernel choose_kernel(const TileJob &job, size_t processors) {
    if (job.outputs > 64) {
        const TileKernel large = kernel_for<Tiling<128, 128, 2, 3, 2>>();
        const TileKernel wide = kernel_for<Tiling<64, 128, 1, 3, 3>>();
        if (tile_count(job, large) >= 2 * processors) return large;
        if (tile_count(job, wide) >= processors) return wide;
    } else {
        // Taps that do not fill slices share their sectors of memory.
        const TileKernel tall = job.inputs.divisor % SLICE == 0
                                    ? kernel_for<Tiling<128, 64, 1, 3, 3>>()
                                    : kernel_for<Tiling<128, 64, 1, 2, 4, true>>();
        if (tile_count(job, tall) >= processors) return tall;
    }
    const TileKernel square = kernel_for<Tiling<64, 64, 1, 6, 2>>();
    if (2 * tile_count(job, square) >= processors || job.depth > SLICES_WORTH_SPLITTING * SLICE)
        return square;
    return kernel_for<Tiling<64, 32, 1, 6, 3>>();
}

unsigned choose_splits(const TileJob &job, const TileKernel &kernel, size_t processors) {
    unsigned splits = 1;
    while (splits < MOST_SPLITS && divide_up(job.depth, SLICE) >= SLICES_WORTH_SPLITTING * splits &&
           tile_count(job, kernel) * splits <= processors)
        splits *= 2;
    return splits;
}

void launch_tiles(Lane *lane, Datatype datatype, TileJob job, const TileKernel &kernel,
                  unsigned splits) {
    job.column_tiles = divider_by(divide_up(job.outputs, kernel.columns));
    job.splits = divider_by(splits);
    job.slices_to_a_split = narrow(divide_up(divide_up(job.depth, SLICE), splits));
    const size_t staged = min_size(kernel.stages, job.slices_to_a_split) * kernel.stage_bytes;
    cuda_launch(lane, datatype == DATATYPE_FP16 ? kernel.fp16 : kernel.bf16,
                {tile_count(job, kernel) * splits, kernel.threads,
                 max_size(staged, kernel.sums_bytes), splits},
                job);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int PROBE_THREADS = GROUP;
#else
constexpr int PROBE_THREADS = WARP;
#endif

// Never launched: its bounds say whether the code that this GPU got has the tiles.
__global__ __launch_bounds__(PROBE_THREADS) void probe_tiles() {
    await_earlier_kernels();
}

} // namespace

bool cuda_has_convolution_tiles() {
    cudaFuncAttributes code;
    return cudaFuncGetAttributes(&code, probe_tiles) == cudaSuccess &&
           code.maxThreadsPerBlock == GROUP;
}

bool suits_tiles(const Convolution &convolution) {
    if (convolution.goal != CONVOLVE_FOR_Y || !datatype_is_half(convolution.datatype) ||
        convolution.groups != 1 || convolution.outputs % PACK_HALVES != 0 ||
        !is_small_enough(convolution))
        return false;
    const Slide &across = convolution.slides[ACROSS];
    return !needs_unfolding(convolution) ||
           (across.dilation == 1 && across.taps * convolution.inputs <= LONGEST_UNFOLDED &&
            is_small_enough(unfolded(convolution)));
}

size_t tiled_scratch(const Convolution &convolution) {
    if (!needs_unfolding(convolution) || lies_unfolded(convolution)) return 0;
    const Convolution made = unfolded(convolution);
    return room_for(convolution_x_count(&made)) + room_for(convolution_weight_count(&made));
}

void convolve_by_tiles(Lane *lane, const Convolution &convolution) {
    const TileJob job = job_for(
        needs_unfolding(convolution) ? unfold_into_scratch(lane, convolution) : convolution);
    const size_t processors = lane->backend->processors;
    const TileKernel kernel = choose_kernel(job, processors);
    launch_tiles(lane, convolution.datatype, job, kernel, choose_splits(job, kernel, processors));
}
