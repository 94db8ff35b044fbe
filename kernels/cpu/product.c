// Products by OpenBLAS. It runs on one thread, and ours take tiles whose sizes follow from the
// shapes, so that the result does not depend on how many threads there are.
#include "kernels/cpu/cpu.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#define LIBRARY "libopenblas.so.0"

enum { ROW_MAJOR = 101, AS_STORED = 111, TRANSPOSED = 112, TILE = 512 };
// The most that one call of OpenBLAS does, since work can only be stopped between two.
enum { MULTIPLY_ADDS_AT_ONCE = 1 << 29 };

// cblas_sgemm and cblas_dgemm.
#define GEMM(name, number)                                                                         \
    void (*name)(int, int, int, int, int, int, number, const void *, int, const void *, int,       \
                 number, void *, int)

static struct {
    GEMM(single, float);
    GEMM(wide, double);
    sem_t places; // for its callers, in the whole process
    pthread_once_t once;
    _Atomic(const char *) description; // its version, and the kernels that it chose
} blas = {.once = PTHREAD_ONCE_INIT, .description = ""};

// OpenBLAS has buffers for twice the threads that it was built for and at least 50, and crashes
// when more callers than that are inside it. Its own threads hold some.
static unsigned most_callers(const char *description) {
    enum { ALWAYS_SAFE = 48 };
    static const char key[] = "MAX_THREADS=";
    const char *setting = strstr(description, key);
    const size_t threads = setting ? strtoul(setting + strlen(key), NULL, 10) : 0;
    return (unsigned)max_size(threads, ALWAYS_SAFE);
}

static void load_blas(void) {
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library) return;
    const char *(*describe)(void) = NULL;
    *(void **)&describe = dlsym(library, "openblas_get_config");
    blas.description = describe ? describe() : LIBRARY;
    sem_init(&blas.places, 0, most_callers(blas.description));
    *(void **)&blas.single = dlsym(library, "cblas_sgemm");
    *(void **)&blas.wide = dlsym(library, "cblas_dgemm");
}

const char *cpu_libraries(Backend *backend, bool loads) {
    (void)backend;
    if (loads) pthread_once(&blas.once, load_blas);
    return blas.description;
}

// A half type's factors and result are widened into the scratch.
static size_t widened_bytes(size_t rows, size_t columns) {
    return round_up(rows * columns * sizeof(float), DEVICE_ALIGNMENT);
}

static size_t left_rows(const Product *product) {
    return product->rows * (product->left_is_shared ? 1 : product->batches);
}

static size_t right_rows(const Product *product) {
    return product->depth * (product->right_is_shared ? 1 : product->batches);
}

Status cpu_prepare_product(const Backend *backend, const Product *product, size_t *scratch_bytes) {
    (void)backend;
    pthread_once(&blas.once, load_blas);
    if (!blas.single || !blas.wide)
        return fail(STATUS_UNSUPPORTED,
                    "products need OpenBLAS (" LIBRARY
                    "), which is not installed; apt has it as libopenblas0-pthread");
    const size_t rows = product->rows;
    const size_t columns = product->columns;
    if (max_size(max_size(rows, columns), product->depth) > INT_MAX)
        return fail(STATUS_UNSUPPORTED, "OpenBLAS takes no dimension of 2^31 or more");
    const size_t bytes = widened_bytes(left_rows(product), product->depth) +
                         widened_bytes(right_rows(product), columns) + widened_bytes(1, columns) +
                         widened_bytes(product->batches * rows, columns);
    if (datatype_is_half(product->datatype)) *scratch_bytes = max_size(*scratch_bytes, bytes);
    return STATUS_OK;
}

// The terms [start, start + depth) of each of a product's sums.
typedef struct {
    Product product;
    size_t start;
    size_t depth;
} Terms;

static void rectify(void *row, Datatype datatype, size_t count) {
    float *singles = row;
    double *wides = row;
    if (datatype == DATATYPE_FP64) {
        for (size_t i = 0; i < count; i++) wides[i] = wides[i] < 0 ? 0 : wides[i];
        return;
    }
#pragma omp simd
    for (size_t i = 0; i < count; i++) singles[i] = singles[i] < 0 ? 0 : singles[i];
}

static void multiply_tile(const Product *p, size_t tile, size_t start, size_t depth) {
    const size_t size = datatype_size(p->datatype);
    const size_t row = tile / divide_up(p->columns, TILE) * TILE;
    const size_t column = tile % divide_up(p->columns, TILE) * TILE;
    const size_t rows = min_size(TILE, p->rows - row);
    const size_t columns = min_size(TILE, p->columns - column);
    char *result = (char *)p->result + (row * p->columns + column) * size;
    for (size_t i = 0; p->bias && start == 0 && i < rows; i++)
        memcpy(result + i * p->columns * size, (const char *)p->bias + column * size,
               columns * size);

    const size_t left_at = p->left_transposed ? start * p->rows + row : row * p->depth + start;
    const size_t right_at =
        p->right_transposed ? column * p->depth + start : start * p->columns + column;
    const char *left = (const char *)p->left + left_at * size;
    const char *right = (const char *)p->right + right_at * size;
    const bool adds = p->bias || start > 0;
    const int left_stride = (int)max_size(p->left_transposed ? p->rows : p->depth, 1);
    const int right_stride = (int)max_size(p->right_transposed ? p->depth : p->columns, 1);
    const int left_form = p->left_transposed ? TRANSPOSED : AS_STORED;
    const int right_form = p->right_transposed ? TRANSPOSED : AS_STORED;
    while (sem_wait(&blas.places) != 0) continue; // a signal
    if (p->datatype == DATATYPE_FP64)
        blas.wide(ROW_MAJOR, left_form, right_form, (int)rows, (int)columns, (int)depth, 1, left,
                  left_stride, right, right_stride, adds ? 1 : 0, result, (int)p->columns);
    else
        blas.single(ROW_MAJOR, left_form, right_form, (int)rows, (int)columns, (int)depth, 1, left,
                    left_stride, right, right_stride, adds ? 1 : 0, result, (int)p->columns);
    sem_post(&blas.places);
    for (size_t i = 0; p->epilogue == EPILOGUE_RELU && start + depth == p->depth && i < rows; i++)
        rectify(result + i * p->columns * size, p->datatype, columns);
}

static size_t tile_count(const Product *product) {
    return divide_up(product->rows, TILE) * divide_up(product->columns, TILE);
}

static void multiply_task(void *context, size_t task) {
    const Terms *terms = context;
    const size_t tiles = tile_count(&terms->product);
    const Product one = product_batches(&terms->product, task / tiles, 1);
    multiply_tile(&one, task % tiles, terms->start, terms->depth);
}

static void multiply(Lane *lane, Product product) {
    const CpuLane *own = (CpuLane *)lane;
    // A thin tile takes as long as one of this width, since memory limits it.
    enum { THIN = 16 };
    const size_t at_once = MULTIPLY_ADDS_AT_ONCE / min_size(max_size(product.rows, THIN), TILE) /
                           min_size(max_size(product.columns, THIN), TILE);
    Terms terms = {product};
    while (own->status == STATUS_OK) {
        terms.depth = min_size(at_once, product.depth - terms.start);
        cpu_run_tasks(lane, multiply_task, &terms, product.batches * tile_count(&product));
        terms.start += terms.depth;
        if (terms.start == product.depth) return;
    }
}

static void convert(Lane *lane, Tensor from, Tensor to, size_t count) {
    cpu_tasks(lane, &(Tasks){TASKS_CONVERT, count, .x = from, .result = to});
}

// Advances the product's scratch past the copy.
static const void *widen(Lane *lane, Product *product, const void *halves, size_t rows,
                         size_t columns) {
    char *floats = product->scratch;
    convert(lane, (Tensor){(void *)halves, product->datatype}, (Tensor){floats, DATATYPE_FP32},
            rows * columns);
    product->scratch = floats + widened_bytes(rows, columns);
    return floats;
}

static void multiply_halves(Lane *lane, const Product *product) {
    Product wide = *product;
    wide.left = widen(lane, &wide, wide.left, left_rows(product), wide.depth);
    wide.right = widen(lane, &wide, wide.right, right_rows(product), wide.columns);
    if (wide.bias) wide.bias = widen(lane, &wide, wide.bias, 1, wide.columns);
    wide.result = wide.scratch;
    wide.datatype = DATATYPE_FP32;
    multiply(lane, wide);
    convert(lane, (Tensor){wide.result, DATATYPE_FP32},
            (Tensor){product->result, product->datatype}, wide.batches * wide.rows * wide.columns);
}

void cpu_product(Lane *lane, const Product *product) {
    product_sum_rows(lane, product);
    if (datatype_is_half(product->datatype))
        multiply_halves(lane, product);
    else
        multiply(lane, *product);
}
