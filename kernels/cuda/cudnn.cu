// Convolutions by cuDNN's graph interface, which is loaded on first use. A plan has the first
// engine that its heuristics offer and that keeps our promises. Nothing is timed, so it is always
// the same.
#include "kernels/cuda/images.cuh"

extern "C" {
#include "kernels/nvidia_library.h"
}

#if __has_include(<cudnn.h>)
#include <cudnn_version.h>
#endif

#if CUDNN_MAJOR >= 9
#include <algorithm>
#include <array>
#include <cstdio>
#include <cudnn.h>
#include <dlfcn.h>
#include <memory>
#include <mutex>

#define FUNCTIONS(X)                                                                               \
    X(BackendCreateDescriptor)                                                                     \
    X(BackendDestroyDescriptor)                                                                    \
    X(BackendExecute)                                                                              \
    X(BackendFinalize)                                                                             \
    X(BackendGetAttribute)                                                                         \
    X(BackendSetAttribute) X(Create) X(Destroy) X(GetErrorString) X(GetVersion) X(SetStream)

namespace {

struct Library {
#define DECLARE(name) decltype(&cudnn##name) name;
    FUNCTIONS(DECLARE)
    char version[32];
    cudnnHandle_t handle; // for planning; NULL until all of it has been loaded
};

Library cudnn;
std::mutex planning;

Status explain(cudnnStatus_t status, const char *action) {
    if (status == CUDNN_STATUS_SUCCESS) return STATUS_OK;
    const bool lacks_room = status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                            status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    return fail(lacks_room ? STATUS_OUT_OF_MEMORY : STATUS_UNAVAILABLE, "cuDNN cannot %s: %s",
                action, cudnn.GetErrorString(status));
}

// A failure is not remembered: the card may have been full, or the library installed since.
Status load_cudnn() {
    if (__atomic_load_n(&cudnn.handle, __ATOMIC_ACQUIRE)) return STATUS_OK;
    const std::lock_guard<std::mutex> lock(planning);
    if (cudnn.handle) return STATUS_OK;
    void *library = nullptr;
    if (nvidia_library_open("cudnn", CUDNN_MAJOR, &library) != STATUS_OK) {
        status_prefix_message("this convolution needs cuDNN: ");
        return STATUS_UNSUPPORTED;
    }
    bool is_whole = true;
#define FIND(name)                                                                                 \
    is_whole = is_whole && (cudnn.name = reinterpret_cast<decltype(cudnn.name)>(                   \
                                dlsym(library, "cudnn" #name))) != nullptr;
    FUNCTIONS(FIND)
    if (!is_whole) return fail(STATUS_UNSUPPORTED, "cuDNN lacks a function; install a later one");
    cudnnHandle_t handle = nullptr;
    TRY(explain(cudnn.Create(&handle), "start"));
    snprintf(cudnn.version, sizeof cudnn.version, "cuDNN %zu", cudnn.GetVersion());
    __atomic_store_n(&cudnn.handle, handle, __ATOMIC_RELEASE);
    return STATUS_OK;
}

// The analyzer cannot see that nothing is planned unless cudnn_prepare() found the library.
// NOLINTBEGIN(clang-analyzer-core.CallAndMessage)

// After a failure, its own or that of one that it is given, it does nothing.
class Descriptor {
  public:
    explicit Descriptor(cudnnBackendDescriptorType_t type = CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)
        : status_(cudnn.BackendCreateDescriptor(type, &raw_)) {}
    Descriptor(const Descriptor &) = delete;
    Descriptor &operator=(const Descriptor &) = delete;
    ~Descriptor() {
        if (raw_) cudnn.BackendDestroyDescriptor(raw_);
    }

    template <typename Value>
    void set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
             std::initializer_list<Value> values) {
        if (is_good())
            status_ =
                cudnn.BackendSetAttribute(raw_, name, type, static_cast<int64_t>(values.size()),
                                          static_cast<const void *>(values.begin()));
    }

    void set(cudnnBackendAttributeName_t name, std::initializer_list<size_t> numbers) {
        set(name, CUDNN_TYPE_INT64, numbers);
    }

    void link(cudnnBackendAttributeName_t name, const Descriptor &other) {
        if (is_good()) status_ = other.status_;
        set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, {other.raw_});
    }

    void finalize() {
        if (is_good()) status_ = cudnn.BackendFinalize(raw_);
    }

    // Returns how many there are.
    size_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t most,
               void *values) {
        int64_t count = 0;
        if (is_good())
            status_ = cudnn.BackendGetAttribute(raw_, name, type, static_cast<int64_t>(most),
                                                &count, values);
        return is_good() ? min_size(static_cast<size_t>(count), most) : 0;
    }

    cudnnBackendDescriptor_t raw() const {
        return raw_;
    }

    cudnnStatus_t status() const {
        return status_;
    }

    bool is_good() const {
        return status_ == CUDNN_STATUS_SUCCESS;
    }

  private:
    cudnnBackendDescriptor_t raw_ = nullptr;
    cudnnStatus_t status_;
};

constexpr size_t X_ID = 1;
constexpr size_t WEIGHT_ID = 2;
constexpr size_t Y_ID = 3;

cudnnDataType_t library_type(Datatype datatype) {
    if (datatype_is_half(datatype))
        return datatype == DATATYPE_FP16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
    return datatype == DATATYPE_FP64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

// With its channels last. cuDNN tells the groups from the weight's channels.
struct TensorDescriptor : Descriptor {
    TensorDescriptor(size_t id, Datatype datatype, size_t count, size_t channels, size_t height,
                     size_t width)
        : Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR) {
        set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id});
        set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, {library_type(datatype)});
        set(CUDNN_ATTR_TENSOR_DIMENSIONS, {count, channels, height, width});
        set(CUDNN_ATTR_TENSOR_STRIDES, {height * width * channels, 1, width * channels, channels});
        set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {PACK_BYTES});
        finalize();
    }
};

struct WindowDescriptor : Descriptor {
    explicit WindowDescriptor(const Convolution &convolution)
        : Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR) {
        const auto &[down, across] = convolution.slides;
        set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
            {library_type(datatype_computed(convolution.datatype))});
        set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
            {CUDNN_CROSS_CORRELATION});
        set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {SLIDE_COUNT});
        set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {down.padding, across.padding});
        set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {down.padding, across.padding});
        set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {down.dilation, across.dilation});
        set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {down.stride, across.stride});
        finalize();
    }
};

struct OperationNames {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t window, x, weight, y, alpha, beta;
};

#define NAME(kind, part) CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##part
#define NAMES(type, kind, x, weight, y)                                                            \
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR,                                      \
     NAME(kind, CONV_DESC),                                                                        \
     NAME(kind, x),                                                                                \
     NAME(kind, weight),                                                                           \
     NAME(kind, y),                                                                                \
     NAME(kind, ALPHA),                                                                            \
     NAME(kind, BETA)}

// By goal.
constexpr OperationNames OPERATIONS[] = {NAMES(FORWARD, FORWARD, X, W, Y),
                                         NAMES(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                                         NAMES(BACKWARD_FILTER, BWD_FILTER, X, DW, DY)};

struct OperationGraph {
    TensorDescriptor x, weight, y;
    WindowDescriptor window;
    Descriptor operation;
    Descriptor graph{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};

    explicit OperationGraph(const Convolution &c)
        : x(X_ID, c.datatype, c.images, c.inputs, c.slides[DOWN].input, c.slides[ACROSS].input),
          weight(WEIGHT_ID, c.datatype, c.outputs, c.inputs / c.groups, c.slides[DOWN].taps,
                 c.slides[ACROSS].taps),
          y(Y_ID, c.datatype, c.images, c.outputs, c.slides[DOWN].output, c.slides[ACROSS].output),
          window(c), operation(OPERATIONS[c.goal].type) {
        const OperationNames &names = OPERATIONS[c.goal];
        operation.link(names.window, window);
        operation.link(names.x, x);
        operation.link(names.weight, weight);
        operation.link(names.y, y);
        if (c.datatype == DATATYPE_FP64) {
            operation.set(names.alpha, CUDNN_TYPE_DOUBLE, {1.0});
            operation.set(names.beta, CUDNN_TYPE_DOUBLE, {0.0});
        } else {
            operation.set(names.alpha, CUDNN_TYPE_FLOAT, {1.0F});
            operation.set(names.beta, CUDNN_TYPE_FLOAT, {0.0F});
        }
        operation.finalize();
        graph.link(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
        graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, {cudnn.handle});
        graph.finalize();
    }
};

// Transforms would lose our bound on the error, and spread a NaN.
bool breaks_promise(cudnnBackendNumericalNote_t note, const Convolution &convolution) {
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
        return convolution.datatype == DATATYPE_FP32 && !convolution.tf32;
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           note == CUDNN_NUMERICAL_NOTE_FFT || note == CUDNN_NUMERICAL_NOTE_WINOGRAD;
}

// One that is compiled at run time would stall its first call, and its code would end with its
// plan.
bool is_acceptable(Descriptor &configuration, const Convolution &convolution) {
    constexpr size_t MOST_NOTES = 32;
    Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    cudnnBackendDescriptor_t raw = engine.raw();
    configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                      static_cast<void *>(&raw));
    cudnnBackendNumericalNote_t notes[MOST_NOTES];
    cudnnBackendBehaviorNote_t habits[MOST_NOTES];
    const size_t note_count =
        engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, MOST_NOTES, notes);
    const size_t habit_count =
        engine.get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, MOST_NOTES, habits);
    return configuration.is_good() && engine.is_good() &&
           std::none_of(notes, notes + note_count,
                        [&](auto note) { return breaks_promise(note, convolution); }) &&
           std::count(habits, habits + habit_count, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

using Key = std::array<size_t, 17>;

Key key_of(const Convolution &c) {
    const auto &[down, across] = c.slides;
    return {static_cast<size_t>(c.goal),
            static_cast<size_t>(c.datatype),
            c.tf32,
            c.images,
            c.inputs,
            c.outputs,
            c.groups,
            down.input,
            down.taps,
            down.stride,
            down.padding,
            down.dilation,
            across.input,
            across.taps,
            across.stride,
            across.padding,
            across.dilation};
}

struct Plan {
    Key key;
    std::unique_ptr<Descriptor> execution; // none: no engine suits
    size_t workspace_bytes;
    std::mutex running; // not every engine can be run from two threads at once
};

// Any other failure may pass, and must not decide which engine gives the result.
cudnnStatus_t unless_refused(cudnnStatus_t status) {
    const int category = CUDNN_STATUS_CATEGORY(status);
    const bool is_refusal =
        category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM;
    return is_refusal ? CUDNN_STATUS_SUCCESS : status;
}

size_t most_workspace(const Convolution &convolution) {
    const size_t elements = convolution_x_count(&convolution) + convolution_y_count(&convolution) +
                            convolution_weight_count(&convolution);
    return (size_t{64} << 20) + 4 * elements * datatype_size(convolution.datatype);
}

cudnnStatus_t try_engine(Plan &plan, Descriptor &configuration, const Convolution &convolution) {
    if (!is_acceptable(configuration, convolution)) return unless_refused(configuration.status());
    std::unique_ptr<Descriptor> execution(new (std::nothrow)
                                              Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR));
    if (!execution) return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    execution->set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, {cudnn.handle});
    execution->link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
    execution->finalize();
    size_t bytes = 0;
    execution->get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
    if (!execution->is_good() || bytes > most_workspace(convolution))
        return unless_refused(execution->status());
    plan.execution = std::move(execution);
    plan.workspace_bytes = bytes;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t choose_engine(Plan &plan, const Convolution &convolution) {
    constexpr size_t MOST_ENGINES = 128;
    const OperationGraph described(convolution);
    for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
        Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
        heuristics.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, described.graph);
        heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, {mode});
        heuristics.finalize();
        Descriptor offers[MOST_ENGINES];
        cudnnBackendDescriptor_t raw[MOST_ENGINES];
        std::transform(offers, offers + MOST_ENGINES, raw,
                       [](const auto &each) { return each.raw(); });
        const size_t count =
            heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                           MOST_ENGINES, static_cast<void *>(raw));
        cudnnStatus_t status = unless_refused(heuristics.status());
        size_t i = 0;
        for (; i < count && status == CUDNN_STATUS_SUCCESS && !plan.execution; i++)
            status = try_engine(plan, offers[i], convolution);
        if (status != CUDNN_STATUS_SUCCESS || plan.execution) return status;
    }
    return CUDNN_STATUS_SUCCESS;
}

// The most recently used come first. It is never destroyed, since cuDNN may go before it.
class PlanCache {
  public:
    std::shared_ptr<Plan> find(const Key &key) {
        const std::lock_guard<std::mutex> lock(mutex_);
        auto *found = std::find_if(plans_.begin(), plans_.end(),
                                   [&](const auto &plan) { return !plan || plan->key == key; });
        if (found == plans_.end() || !*found) return nullptr;
        std::rotate(plans_.begin(), found, found + 1);
        return plans_.front();
    }

    void add(const std::shared_ptr<Plan> &plan) {
        const std::lock_guard<std::mutex> lock(mutex_);
        std::rotate(plans_.begin(), plans_.end() - 1, plans_.end());
        plans_.front() = plan;
    }

  private:
    static constexpr size_t CAPACITY = 1024;

    std::mutex mutex_;
    std::array<std::shared_ptr<Plan>, CAPACITY> plans_;
};

// One that was dropped is made again, with the same engine.
cudnnStatus_t find_plan(const Convolution &convolution, std::shared_ptr<Plan> &plan) try {
    static PlanCache &cache = *new PlanCache;
    const Key key = key_of(convolution);
    plan = cache.find(key);
    if (plan) return CUDNN_STATUS_SUCCESS;
    const std::lock_guard<std::mutex> lock(planning);
    plan = cache.find(key);
    if (plan) return CUDNN_STATUS_SUCCESS;
    plan = std::make_shared<Plan>();
    plan->key = key;
    const cudnnStatus_t status = choose_engine(*plan, convolution);
    if (status == CUDNN_STATUS_SUCCESS) cache.add(plan);
    return status;
} catch (const std::bad_alloc &) {
    return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
}

// A handle may have streams of its own, which join a recording, so each lane has one.
cudnnStatus_t find_handle(Lane *lane, cudnnHandle_t *handle) {
    cudaStream_t stream = cuda_stream(lane);
    *handle = static_cast<cudnnHandle_t>(cuda_lane(lane)->cudnn_handle);
    if (*handle) return CUDNN_STATUS_SUCCESS;
    cudnnStatus_t status = cudnn.Create(handle);
    if (status != CUDNN_STATUS_SUCCESS) return status;
    status = cudnn.SetStream(*handle, stream);
    if (status == CUDNN_STATUS_SUCCESS)
        cuda_lane(lane)->cudnn_handle = *handle;
    else
        cudnn.Destroy(*handle);
    return status;
}

cudnnStatus_t execute(cudnnHandle_t handle, Plan &plan, const Convolution &convolution) {
    Descriptor addresses(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    addresses.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {X_ID, WEIGHT_ID, Y_ID});
    addresses.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                  {convolution.x, convolution.weight, convolution.y});
    addresses.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, {convolution.scratch});
    addresses.finalize();
    if (!addresses.is_good()) return addresses.status();
    const std::lock_guard<std::mutex> lock(plan.running);
    return cudnn.BackendExecute(handle, plan.execution->raw(), addresses.raw());
}

} // namespace

const char *cuda_convolution_library(Backend *backend, bool loads) {
    cuda_enter(backend);
    if (loads) load_cudnn();
    return __atomic_load_n(&cudnn.handle, __ATOMIC_ACQUIRE) ? cudnn.version : "";
}

Status cudnn_prepare(const Convolution &convolution, size_t *scratch_bytes) {
    TRY(load_cudnn());
    std::shared_ptr<Plan> plan;
    TRY(explain(find_plan(convolution, plan), "plan a convolution"));
    *scratch_bytes = max_size(*scratch_bytes, plan->workspace_bytes);
    return STATUS_OK;
}

bool cudnn_convolve(Lane *lane, const Convolution &convolution) {
    if (cuda_lane(lane)->error != cudaSuccess) return true;
    cudnnHandle_t handle = nullptr;
    std::shared_ptr<Plan> plan;
    cudnnStatus_t status = find_handle(lane, &handle);
    if (status == CUDNN_STATUS_SUCCESS) status = find_plan(convolution, plan);
    if (status == CUDNN_STATUS_SUCCESS && !plan->execution) return false;
    if (status == CUDNN_STATUS_SUCCESS) status = execute(handle, *plan, convolution);
    if (status != CUDNN_STATUS_SUCCESS)
        cuda_note(lane, explain(status, "run") == STATUS_OUT_OF_MEMORY ? cudaErrorMemoryAllocation
                                                                       : cudaErrorNotSupported);
    return true;
}

void cuda_close_cudnn(Lane *lane) {
    if (cuda_lane(lane)->cudnn_handle)
        cudnn.Destroy(static_cast<cudnnHandle_t>(cuda_lane(lane)->cudnn_handle));
}
// NOLINTEND(clang-analyzer-core.CallAndMessage)
#else
const char *cuda_convolution_library(Backend * /*backend*/, bool /*loads*/) {
    return "";
}

Status cudnn_prepare(const Convolution & /*convolution*/, size_t * /*scratch_bytes*/) {
    return fail(STATUS_UNSUPPORTED,
                "this convolution needs cuDNN 9, whose headers this build did not "
                "find; install them and build again, or use the full image");
}

bool cudnn_convolve(Lane * /*lane*/, const Convolution & /*convolution*/) {
    return false;
}

void cuda_close_cudnn(Lane * /*lane*/) {}
#endif
