// Brings in the data that comes with a request. Small inputs are packed into the parcel on the
// host; a large one gets a buffer, and goes to the device while it arrives.
#include "daemon/engine/program.h"

#include <stdlib.h>

static bool is_binary(const Value *value) {
    return value->input && value->input->source == SOURCE_BINARY;
}

static Status check_binary_size(const Program *program, size_t binary_bytes) {
    size_t described = 0;
    for (size_t i = 0; i < program->value_count; i++)
        if (is_binary(&program->values[i]) &&
            __builtin_add_overflow(described, program->values[i].input->binary_size, &described))
            return fail(STATUS_TOO_LARGE, "the inputs' \"binary_data_size\" add up to over 2^64");
    if (binary_bytes == UNKNOWN_SIZE || binary_bytes == described) return STATUS_OK;
    return fail(STATUS_BAD_REQUEST,
                "the inputs' \"binary_data_size\" add up to %zu, and %zu bytes follow the JSON "
                "(whose length is in Inference-Header-Content-Length)",
                described, binary_bytes);
}

// Kernels read a client's CUDA memory where it lies, if it is aligned to its elements.
static bool is_read_in_place(const Value *value) {
    return value->region && value->region->kind == REGION_CUDA &&
           value->input->shared.offset % datatype_size(value->tensor.datatype) == 0;
}

static bool needs_memory(const Value *value) {
    return value->input && !is_read_in_place(value);
}

static Status give_memory(Program *program, Value *value) {
    const size_t bytes = tensor_bytes(&value->tensor);
    const size_t packed = round_up(max_size(bytes, 1), PACKED_ALIGNMENT);
    value->in_parcel = packed <= PARCEL_BYTES - program->parcel_bytes;
    if (!value->in_parcel) return buffer_create(program->tenant, bytes, &value->buffer);
    value->parcel_offset = program->parcel_bytes;
    program->parcel_bytes += packed;
    return STATUS_OK;
}

static char *destination(const Program *program, const Value *value) {
    return value->in_parcel ? program->parcel + value->parcel_offset : value->buffer->data;
}

static Status open_upload(Program *program, const Value *value) {
    return upload_open(&program->upload, value->in_parcel ? NULL : program->tenant->device,
                       destination(program, value), tensor_bytes(&value->tensor));
}

static Status read_now(Program *program, const Value *value) {
    const Tensor *tensor = &value->tensor;
    if (value->region)
        return region_read(value->region, value->input->shared.offset, destination(program, value),
                           tensor_bytes(tensor), !value->in_parcel);
    TRY(open_upload(program, value));
    TRY(json_array_read(value->input->tensor.data, tensor->datatype, tensor_count(tensor),
                        upload_sink(&program->upload)));
    return upload_finish(&program->upload);
}

// Opens the upload for the first value from `filling` on that takes any binary data.
static Status await_binary_data(Program *program) {
    for (; program->filling < program->value_count; program->filling++) {
        const Value *value = &program->values[program->filling];
        if (is_binary(value) && value->input->binary_size > 0) return open_upload(program, value);
    }
    return STATUS_OK;
}

Status program_open_intake(Program *program, size_t binary_bytes) {
    TRY(check_binary_size(program, binary_bytes));
    Value *const end = program->values + program->value_count;
    for (Value *value = program->values; value < end; value++)
        if (needs_memory(value))
            TRY(status_about(give_memory(program, value), "input", value->name));
    if (program->parcel_bytes > 0) {
        program->parcel = malloc(program->parcel_bytes);
        if (!program->parcel) return fail_out_of_host_memory();
    }
    for (const Value *value = program->values; value < end; value++)
        if (needs_memory(value) && !is_binary(value))
            TRY(status_about(read_now(program, value), "input", value->name));
    return await_binary_data(program);
}

Status program_write(Program *program, const char *bytes, size_t count) {
    Upload *upload = &program->upload;
    for (size_t length = 0; count > 0; bytes += length, count -= length) {
        if (program->filling == program->value_count)
            return fail(STATUS_BAD_REQUEST,
                        "more bytes follow the JSON than the inputs' \"binary_data_size\" say");
        length = min_size(count, upload->size - upload->received);
        TRY(upload_write(upload, bytes, length));
        if (upload->received < upload->size) continue;
        TRY(upload_finish(upload));
        program->filling++;
        TRY(await_binary_data(program));
    }
    return STATUS_OK;
}

Status program_finish_intake(Program *program) {
    if (program->filling == program->value_count) return STATUS_OK;
    return status_about(upload_finish(&program->upload), "input",
                        program->values[program->filling].name);
}
