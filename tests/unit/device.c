#include "tests/unit/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Inputs are guarded by NaN, which spoils any sum that strays. Outputs have another byte, so that a
// stray copy of an input's guard shows too.
enum { GUARD_BYTES = DEVICE_ALIGNMENT, NAN_BYTE = 0xFF, POISON_BYTE = 0x7B };

enum { TEST_THREADS = 3, MAX_ALLOCATIONS = 256, MAX_TEST_NAME = 128 };

typedef struct {
    void *memory;
    char *guards[2];
    uint8_t guard_byte;
} Allocation;

TestDevice device;

static Allocation allocations[MAX_ALLOCATIONS];
static size_t allocation_count;

bool small_run(void) {
    const char *small = getenv("TENSORD_TEST_SMALL");
    return small && strcmp(small, "1") == 0;
}

void skip_because(const char *reason) {
    print_message("skipped: %s\n", reason);
    skip();
}

void skip_if_small(void) {
    if (small_run()) skip_because("too large for TENSORD_TEST_SMALL");
}

static bool needs_gpu(void) {
    const char *name = getenv("TENSORD_TEST_DEVICE");
    return name && strncmp(name, "cuda", strlen("cuda")) == 0;
}

uint64_t finish_work(void) {
    expect_ok(device.backend->finish(device.lane));
    return device.lane->fault;
}

static void copy_now(void *to, const void *from, size_t bytes) {
    device.backend->copy(device.lane, to, from, bytes);
    finish_work();
}

static char *allocate_guarded(size_t offset, size_t bytes, uint8_t guard_byte) {
    assert_true(allocation_count < MAX_ALLOCATIONS);
    void *memory = NULL;
    expect_ok(device.backend->allocate(device.backend, offset + bytes + 2 * (size_t)GUARD_BYTES,
                                       &memory));
    char *data = (char *)memory + GUARD_BYTES + offset;
    allocations[allocation_count++] =
        (Allocation){memory, {data - GUARD_BYTES, data + bytes}, guard_byte};
    uint8_t guard[GUARD_BYTES];
    memset(guard, guard_byte, sizeof guard);
    copy_now(data - GUARD_BYTES, guard, sizeof guard);
    copy_now(data + bytes, guard, sizeof guard);
    return data;
}

static Tensor guarded_tensor(Datatype datatype, Shape shape, uint8_t guard_byte) {
    const size_t offset = device.misalignment * datatype_size(datatype);
    return (Tensor){allocate_guarded(offset, shape_bytes(&shape, datatype), guard_byte), datatype,
                    shape};
}

static void fill_bytes(void *data, size_t bytes, uint8_t byte) {
    const Tensor tensor = {data, DATATYPE_UINT8, shape_vector(bytes)};
    device.backend->fill(device.lane, &tensor, &byte);
    finish_work();
}

Tensor poisoned(Datatype datatype, Shape shape) {
    const Tensor tensor = guarded_tensor(datatype, shape, POISON_BYTE);
    fill_bytes(tensor.data, tensor_bytes(&tensor), POISON_BYTE);
    return tensor;
}

void *scratch_memory(size_t bytes) {
    void *memory = allocate_guarded(0, bytes, POISON_BYTE);
    fill_bytes(memory, bytes, NAN_BYTE);
    return memory;
}

Tensor upload_bytes(Datatype datatype, Shape shape, const void *bytes) {
    const Tensor tensor = guarded_tensor(datatype, shape, NAN_BYTE);
    copy_now(tensor.data, bytes, tensor_bytes(&tensor));
    return tensor;
}

Tensor upload(Datatype datatype, Shape shape, double *values) {
    return upload_bytes(datatype, shape, encode(datatype, values, shape_count(&shape)));
}

Tensor slice(const Tensor *tensor, size_t first, size_t count) {
    return (Tensor){(char *)tensor->data + first * datatype_size(tensor->datatype),
                    tensor->datatype, shape_vector(count)};
}

void overwrite(const Tensor *tensor, double *values) {
    copy_now(tensor->data, encode(tensor->datatype, values, tensor_count(tensor)),
             tensor_bytes(tensor));
}

void *download_bytes(const Tensor *tensor) {
    void *bytes = host_array(tensor_bytes(tensor), 1);
    copy_now(bytes, tensor->data, tensor_bytes(tensor));
    return bytes;
}

double *download(const Tensor *tensor) {
    return decode(tensor->datatype, download_bytes(tensor), tensor_count(tensor));
}

static void check_guard(size_t index, int side) {
    const Allocation *allocation = &allocations[index];
    uint8_t guard[GUARD_BYTES];
    copy_now(guard, allocation->guards[side], sizeof guard);
    for (size_t i = 0; i < sizeof guard; i++) {
        if (guard[i] == allocation->guard_byte) continue;
        report_mismatch("byte %zu of the guard %s allocation %zu (%td bytes) was written", i,
                        side ? "after" : "before", index,
                        allocation->guards[1] - allocation->guards[0] - GUARD_BYTES);
        return;
    }
}

static void release_memory(void) {
    while (allocation_count > 0)
        device.backend->release(device.backend, allocations[--allocation_count].memory);
    free_host_arrays();
}

void end_case(void) {
    for (size_t i = 0; i < allocation_count; i++)
        for (int side = 0; side < 2; side++) check_guard(i, side);
    release_memory();
}

static void run_on_device(void **state) {
    const struct CMUnitTest *test = *state;
    if (!device.lane && needs_gpu()) fail_test("there is no GPU: %s", status_message());
    if (!device.lane) skip_because(status_message());
    device.misalignment = 0;
    seed_values(1);
    begin_expectations();
    void *own_state = test->initial_state;
    test->test_func(&own_state);
    end_case();
    end_expectations();
}

// A failed test leaves its memory, and perhaps work on it.
static int clean_up(void **state) {
    (void)state;
    if (device.lane) (void)device.backend->finish(device.lane);
    release_memory();
    return 0;
}

static void open_device(const char *instructions) {
    device = (TestDevice){.instructions = instructions};
    const CpuOptions options = {instructions, TEST_THREADS};
    Backend *backend = NULL;
    if ((instructions ? cpu_backend_open(&options, &backend) : cuda_backend_open(0, &backend)) !=
        STATUS_OK)
        return;
    device.backend = backend;
    if (backend->open_lane(backend, LANE_COMPUTE, &device.lane) != STATUS_OK) abort();
}

static int run_group(const char *instructions, const struct CMUnitTest *tests, size_t count) {
    const char *group = instructions ? instructions : "cuda";
    struct CMUnitTest wrapped[count];
    char names[count][MAX_TEST_NAME];
    for (size_t i = 0; i < count; i++) {
        snprintf(names[i], sizeof names[i], "%s/%s", group, tests[i].name);
        wrapped[i] =
            (struct CMUnitTest){names[i], run_on_device, NULL, clean_up, (void *)&tests[i]};
    }
    open_device(instructions);
    const int failures = _cmocka_run_group_tests(group, wrapped, count, NULL, NULL);
    if (device.lane) device.backend->close_lane(device.lane);
    if (device.backend) device.backend->close(device.backend);
    return failures != 0;
}

int run_on_gpu(const struct CMUnitTest *tests, size_t count) {
    return run_group(NULL, tests, count);
}

int run_on_each_backend(const struct CMUnitTest *tests, size_t count) {
    static const char *const instruction_sets[] = {"portable", "avx2", "avx512"};
    int failed = 0;
    for (size_t i = 0; !needs_gpu() && i < COUNT_OF(instruction_sets); i++)
        failed |= run_group(instruction_sets[i], tests, count);
    return failed | run_on_gpu(tests, count);
}
