#include "daemon/store/adapter_weights.h"

#include "daemon/onnx/adaptation.h"
#include "daemon/store/transfer.h"
#include "kernels/math/scalar.h"

#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

// A tenant pays for it.
typedef struct {
    Tenant *tenant;
    size_t charged;
    Pool pool;
} HostMemory;

static Status allocate(HostMemory *host, size_t bytes, void **memory) {
    TRY(tenant_charge_host(host->tenant, bytes));
    host->charged += bytes;
    *memory = pool_allocate(&host->pool, bytes);
    return *memory ? STATUS_OK : fail_out_of_host_memory();
}

static void host_memory_free(HostMemory *host) {
    pool_free(&host->pool);
    tenant_refund_host(host->tenant, host->charged);
}

// Takes the buffer, if there is one.
static Status add_made(FrozenTensors *set, Status status, const Contents *made) {
    if (status == STATUS_OK) status = frozen_add(set, NULL, made);
    buffer_release(made->buffer);
    return status;
}

// An element depends on the seed, the name and its position alone.
static Status draw(HostMemory *host, const NetworkTensor *a, uint64_t seed, Contents *contents) {
    const uint64_t stream = XXH3_64bits_withSeed(a->name, strlen(a->name), seed);
    const double bound = 1 / sqrt((double)a->type.shape.dims[1]);
    void *data = NULL;
    TRY(allocate(host, type_bytes(&a->type), &data));
    for (uint64_t i = 0, count = shape_count(&a->type.shape); i < count; i++) {
        const double fraction =
            (double)(XXH3_64bits_withSeed(&i, sizeof i, stream) >> 11) * 0x1p-53;
        store_double(data, a->type.datatype, i, (2 * fraction - 1) * bound);
    }
    return contents_upload(host->tenant, &a->type, data, contents);
}

Status adapter_weights_create(const ModelFile *file, uint64_t seed, FrozenTensors **weights) {
    const Network *network = file->network;
    TRY(frozen_create(file->tenant, network->weight_count, weights));
    for (size_t i = 0; i < network->weight_count; i++) {
        const NetworkTensor *factor = &network->tensors[i];
        Contents made = {NULL, factor->type.datatype, factor->type.shape};
        HostMemory host = {file->tenant};
        const Status status =
            i % 2 == 0
                ? draw(&host, factor, seed, &made)
                : buffer_create_zeroed(file->tenant, type_bytes(&factor->type), &made.buffer);
        host_memory_free(&host);
        TRY(add_made(*weights, status, &made));
    }
    return STATUS_OK;
}

static Status fetch(HostMemory *host, const Contents *contents, void **data) {
    const Buffer *buffer = contents->buffer;
    TRY(allocate(host, buffer->bytes, data));
    char *cursor = *data;
    return download_to(sink_to_memory(&cursor), host->tenant->device, buffer->data, buffer->bytes);
}

static Status fetch_doubles(HostMemory *host, const Contents *matrix, bool transposes,
                            double **doubles) {
    const size_t rows = matrix->shape.dims[0];
    const size_t columns = matrix->shape.dims[1];
    void *data = NULL;
    TRY(fetch(host, matrix, &data));
    TRY(allocate(host, rows * columns * sizeof **doubles, (void **)doubles));
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++)
            (*doubles)[transposes ? column * rows + row : row * columns + column] =
                load_double(data, matrix->datatype, row * columns + column);
    return STATUS_OK;
}

static Status merge(HostMemory *host, const ModelLink *link, size_t target, Contents *merged) {
    const Adaptation *adaptation = link->file->network->adaptation;
    const bool is_turned = adaptation->targets[target].is_turned;
    const Contents *matrix = &link->file->base_weights->items[adaptation->targets[target].weight];
    const Contents *factors = &link->weights->items[2 * target];
    const size_t columns = matrix->shape.dims[1];
    double *left = NULL;
    double *right = NULL;
    double *sums = NULL;
    void *data = NULL;
    TRY(fetch_doubles(host, &factors[!is_turned], is_turned, &left));
    TRY(fetch_doubles(host, &factors[is_turned], is_turned, &right));
    TRY(allocate(host, columns * sizeof *sums, (void **)&sums));
    TRY(fetch(host, matrix, &data));
    for (size_t row = 0; row < matrix->shape.dims[0]; row++) {
        for (size_t i = 0; i < columns; i++)
            sums[i] = load_double(data, matrix->datatype, row * columns + i);
        for (size_t k = 0; k < adaptation->rank; k++) {
            const double factor = adaptation_scale(adaptation) * *left++;
            for (size_t i = 0; i < columns; i++) sums[i] += factor * right[k * columns + i];
        }
        for (size_t i = 0; i < columns; i++)
            store_double(data, matrix->datatype, row * columns + i, sums[i]);
    }
    return contents_upload(host->tenant, &(ValueType){matrix->datatype, matrix->shape}, data,
                           merged);
}

Status adapter_weights_merge(const ModelLink *link, FrozenTensors **merged) {
    const Adaptation *adaptation = link->file->network->adaptation;
    const FrozenTensors *base = link->file->base_weights;
    TRY(frozen_create(base->tenant, base->count, merged));
    for (size_t i = 0, target = 0; i < base->count; i++) {
        if (target == adaptation->target_count || adaptation->targets[target].weight != i) {
            TRY(frozen_add(*merged, NULL, &base->items[i]));
            continue;
        }
        Contents made = {0};
        HostMemory host = {base->tenant};
        const Status status = merge(&host, link, target++, &made);
        host_memory_free(&host);
        TRY(add_made(*merged, status, &made));
    }
    return STATUS_OK;
}
