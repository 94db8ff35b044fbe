// Products by cuBLASLt, which is loaded on first use. It sees matrices by columns, so it is asked
// for the transposed result: right' * left'.
#include "kernels/cuda/cuda.cuh"

extern "C" {
#include "kernels/nvidia_library.h"
}

#include <cstdio>
#include <cublasLt.h>
#include <dlfcn.h>
#include <mutex>
#include <utility>

#define FUNCTIONS(X)                                                                               \
    X(Create)                                                                                      \
    X(GetVersion)                                                                                  \
    X(Matmul)                                                                                      \
    X(MatmulAlgoGetHeuristic)                                                                      \
    X(MatmulDescInit_internal)                                                                     \
    X(MatmulDescSetAttribute)                                                                      \
    X(MatmulPreferenceInit_internal)                                                               \
    X(MatmulPreferenceSetAttribute) X(MatrixLayoutInit_internal) X(MatrixLayoutSetAttribute)

namespace {

struct Blas {
#define DECLARE(name) decltype(&cublasLt##name) name;
    FUNCTIONS(DECLARE)
    char version[32];
    cublasLtHandle_t handle; // NULL until all of it has been loaded
};

Blas loaded;

// A failure is not remembered: the card may have been full, or the library installed since.
Status load_blas() {
    if (__atomic_load_n(&loaded.handle, __ATOMIC_ACQUIRE)) return STATUS_OK;
    static std::mutex mutex;
    const std::lock_guard<std::mutex> lock(mutex);
    if (loaded.handle) return STATUS_OK;
    void *library = nullptr;
    if (nvidia_library_open("cublasLt", CUBLAS_VER_MAJOR, &library) != STATUS_OK) {
        status_prefix_message("products need cuBLAS: ");
        return STATUS_UNSUPPORTED;
    }
    bool is_whole = true;
#define FIND(name)                                                                                 \
    is_whole = is_whole && (loaded.name = reinterpret_cast<decltype(loaded.name)>(                 \
                                dlsym(library, "cublasLt" #name))) != nullptr;
    FUNCTIONS(FIND)
    if (!is_whole) return fail(STATUS_UNSUPPORTED, "cuBLAS lacks a function; install a later one");
    cublasLtHandle_t handle = nullptr;
    const cublasStatus_t created = loaded.Create(&handle);
    if (created != CUBLAS_STATUS_SUCCESS)
        return fail(created == CUBLAS_STATUS_ALLOC_FAILED ? STATUS_OUT_OF_MEMORY
                                                          : STATUS_UNAVAILABLE,
                    "cuBLAS cannot start (its status is %d); the card may be full",
                    static_cast<int>(created));
    snprintf(loaded.version, sizeof loaded.version, "cuBLAS %zu", loaded.GetVersion());
    __atomic_store_n(&loaded.handle, handle, __ATOMIC_RELEASE);
    return STATUS_OK;
}

// The analyzer cannot see that nothing is multiplied unless cuda_prepare_product() found the
// library. NOLINTBEGIN(clang-analyzer-core.CallAndMessage)
const Blas &blas() {
    return loaded;
}

size_t workspace_bytes(const Product &product) {
    constexpr size_t MOST = 32 << 20;
    const size_t elements =
        (product.rows + product.columns) * product.depth + product.rows * product.columns;
    return min_size(round_up(elements * sizeof(float), 4096), MOST);
}

// No more than packed inputs have, so that the choice of kernel does not follow the allocator.
constexpr uint32_t USUAL_ALIGNMENT = 16;

// Of `data`, and of every multiple of `pitch` bytes after it.
uint32_t alignment_of(const void *data, size_t pitch = 0) {
    const uintptr_t bits = reinterpret_cast<uintptr_t>(data) | pitch | USUAL_ALIGNMENT;
    return static_cast<uint32_t>(bits & (0 - bits));
}

// The elements from one product's matrix to the next one's.
struct Pitches {
    size_t left;
    size_t right;
    size_t result;
};

Pitches pitches_of(const Product &product) {
    if (product.batches == 1) return {};
    return {product.left_is_shared ? 0 : product.rows * product.depth,
            product.right_is_shared ? 0 : product.depth * product.columns,
            product.rows * product.columns};
}

cudaDataType_t library_type(Datatype datatype) {
    if (datatype_is_half(datatype)) return datatype == DATATYPE_FP16 ? CUDA_R_16F : CUDA_R_16BF;
    return datatype == DATATYPE_FP64 ? CUDA_R_64F : CUDA_R_32F;
}

struct Plan {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t first;
    cublasLtMatrixLayoutOpaque_t second;
    cublasLtMatrixLayoutOpaque_t result;
    cublasLtMatmulHeuristicResult_t choice;

    template <typename Value>
    void set(cublasLtMatmulDescAttributes_t attribute, const Value &value) {
        blas().MatmulDescSetAttribute(&operation, attribute, static_cast<const void *>(&value),
                                      sizeof value);
    }
};

void lay_out(cublasLtMatrixLayout_t layout, Datatype datatype, size_t rows, size_t columns,
             bool transposed) {
    if (transposed) std::swap(rows, columns);
    blas().MatrixLayoutInit_internal(layout, sizeof *layout, library_type(datatype), rows, columns,
                                     static_cast<int64_t>(rows));
}

void set_batches(cublasLtMatrixLayout_t layout, size_t batches, size_t pitch) {
    const auto count = static_cast<int32_t>(batches);
    const auto offset = static_cast<int64_t>(pitch);
    blas().MatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
                                    sizeof count);
    blas().MatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &offset,
                                    sizeof offset);
}

void describe(Plan *plan, const Product &product) {
    cublasComputeType_t arithmetic = CUBLAS_COMPUTE_32F;
    if (product.datatype == DATATYPE_FP64) arithmetic = CUBLAS_COMPUTE_64F;
    if (product.datatype == DATATYPE_FP32 && product.tf32)
        arithmetic = CUBLAS_COMPUTE_32F_FAST_TF32;
    blas().MatmulDescInit_internal(&plan->operation, sizeof plan->operation, arithmetic,
                                   library_type(datatype_computed(product.datatype)));
    plan->set(CUBLASLT_MATMUL_DESC_TRANSA, product.right_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    plan->set(CUBLASLT_MATMUL_DESC_TRANSB, product.left_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (product.bias) {
        plan->set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
        plan->set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
    }
    if (product.epilogue == EPILOGUE_GELU)
        plan->set(CUBLASLT_MATMUL_DESC_EPILOGUE,
                  product.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU);
    lay_out(&plan->first, product.datatype, product.columns, product.depth,
            product.right_transposed);
    lay_out(&plan->second, product.datatype, product.depth, product.rows, product.left_transposed);
    lay_out(&plan->result, product.datatype, product.columns, product.rows, false);
    if (product.batches == 1) return;
    const Pitches pitches = pitches_of(product);
    set_batches(&plan->first, product.batches, pitches.right);
    set_batches(&plan->second, product.batches, pitches.left);
    set_batches(&plan->result, product.batches, pitches.result);
}

bool find_kernel(Plan *plan, const Product &product) {
    describe(plan, product);
    cublasLtMatmulPreferenceOpaque_t preference;
    blas().MatmulPreferenceInit_internal(&preference, sizeof preference);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
        blas().MatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes(product));
    // The other ways to split a long sum round its parts to the result's type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    const Pitches pitches = pitches_of(product);
    const size_t size = datatype_size(product.datatype);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
           alignment_of(product.right, pitches.right * size));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
           alignment_of(product.left, pitches.left * size));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
           alignment_of(product.result, pitches.result * size));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
           alignment_of(product.result, pitches.result * size));
    int found = 0;
    blas().MatmulAlgoGetHeuristic(blas().handle, &plan->operation, &plan->first, &plan->second,
                                  &plan->result, &plan->result, &preference, 1, &plan->choice,
                                  &found);
    return found > 0;
}

// False if the library has no kernel for it.
bool multiply(Lane *lane, const Product &product, bool adds_to_result) {
    Plan plan;
    cudaStream_t stream = cuda_stream(lane);
    if (!find_kernel(&plan, product)) return false;
    const float singles[] = {0, 1};
    const double wides[] = {0, 1};
    const auto factor = [&](bool one) -> const void * {
        if (product.datatype == DATATYPE_FP64) return &wides[one];
        return &singles[one];
    };
    return blas().Matmul(blas().handle, &plan.operation, factor(true), product.right, &plan.first,
                         product.left, &plan.second, factor(adds_to_result), product.result,
                         &plan.result, product.result, &plan.result, &plan.choice.algo,
                         product.scratch, workspace_bytes(product),
                         stream) == CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(clang-analyzer-core.CallAndMessage)

// The kernels for odd sizes round a half type's product before they add the bias.
bool can_fuse_bias(const Product &product) {
    if (product.datatype == DATATYPE_FP64 || alignment_of(product.bias) != USUAL_ALIGNMENT)
        return false;
    const size_t rows = product.left_transposed || product.rows < 8 ? product.rows : 0;
    return product.datatype == DATATYPE_FP32 || (rows | product.columns | product.depth) % 8 == 0;
}

} // namespace

const char *cuda_libraries(Backend *backend, bool loads) {
    cuda_enter(backend);
    if (loads) load_blas();
    return __atomic_load_n(&loaded.handle, __ATOMIC_ACQUIRE) ? loaded.version : "";
}

Status cuda_prepare_product(const Backend *backend, const Product *product, size_t *scratch_bytes) {
    if (product_is_small(product)) return STATUS_OK;
    cuda_enter(const_cast<Backend *>(backend));
    TRY(load_blas());
    if (max_size(max_size(product->rows, product->columns), product->depth) > INT32_MAX)
        return fail(STATUS_UNSUPPORTED, "cuBLAS takes no dimension of 2^31 or more");
    *scratch_bytes = max_size(*scratch_bytes, workspace_bytes(*product));
    return STATUS_OK;
}

void cuda_product(Lane *lane, const Product *product) {
    if (product_is_small(product)) {
        cuda_small_product(lane, product);
        return;
    }
    product_sum_rows(lane, product);
    const Tensor result = {product->result, product->datatype,
                           shape_vector(product->batches * product->rows * product->columns)};
    if (tensor_count(&result) == 0 || cuda_lane(lane)->error != cudaSuccess) return;
    if (product->depth > 0 && (!product->bias || can_fuse_bias(*product)) &&
        multiply(lane, *product, false))
        return;

    const uint64_t zero = 0;
    Tasks spreading = {TASKS_REPEAT, tensor_count(&result)};
    spreading.x = {const_cast<void *>(product->bias), product->datatype};
    spreading.result = result;
    spreading.axis.length = product->columns;
    if (product->bias)
        cuda_tasks(lane, &spreading);
    else
        cuda_fill(lane, &result, &zero);
    Product rest = *product;
    rest.bias = nullptr;
    if (rest.depth > 0 && !multiply(lane, rest, true)) cuda_note(lane, cudaErrorNotSupported);
}
