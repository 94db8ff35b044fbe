#include "daemon/service/tensors.h"

#include "daemon/store/transaction.h"

typedef struct Command Command;

struct Command {
    Status (*action)(Transaction *transaction, Resident *tensor, const Command *command);
    const char *name;
    Condition condition;
    TensorState *state; // NULL: it is not wanted
    const Contents *contents;
    Nanoseconds ttl;
    const Patch *patch;
    const char *to;
};

static Status check_condition(const Resident *tensor, Condition condition) {
    if (!condition.check) return STATUS_OK;
    const Version version = tensor->slot.exists ? resident_version(tensor) : (Version){0};
    return condition.check(condition.data, tensor->slot.name,
                           tensor->slot.exists ? &version : NULL);
}

static TensorState state_of(const Resident *tensor) {
    const Contents *contents = &tensor->contents;
    return (TensorState){{NULL, contents->datatype, contents->shape}, resident_version(tensor)};
}

static Status change_one(Transaction *transaction, void *arguments) {
    const Command *command = arguments;
    Resident *tensor = NULL;
    TRY(transaction_open_tensor(transaction, command->name, &tensor));
    const Status status = command->action(transaction, tensor, command);
    if (status == STATUS_OK && command->state) *command->state = state_of(tensor);
    resident_close(tensor);
    return status;
}

static Status check_put(const Resident *tensor, Condition condition, const Contents *contents) {
    TRY(check_condition(tensor, condition));
    return contents ? resident_check_replaceable(tensor, contents->datatype, &contents->shape)
                    : STATUS_OK;
}

Status tensor_check_put(const Context *context, const char *name, Condition condition,
                        const Contents *contents) {
    Resident *tensor = NULL;
    TRY(resident_open(context->tenant, name, ACCESS_READ, &tensor));
    const Status status = check_put(tensor, condition, contents);
    resident_close(tensor);
    return status;
}

static Status put(Transaction *transaction, Resident *tensor, const Command *command) {
    TRY(check_put(tensor, command->condition, command->contents));
    TRY(transaction_put(transaction, (TensorChange){tensor, *command->contents, command->ttl}));
    return transaction_commit(transaction);
}

Status tensor_expect_put(Context *context, const char *name, const Contents *contents) {
    return context_expect_data(
        context,
        &(Entry){ENTRY_PUT, .tensors = &(NamedTensor){name, *contents}, .tensor_count = 1});
}

Status tensor_put(Context *context, const char *name, Condition condition, const Contents *contents,
                  Nanoseconds ttl, TensorState *state) {
    const Entry entry = {ENTRY_PUT, name, .ttl = ttl, .tensors = &(NamedTensor){name, *contents},
                         .tensor_count = 1};
    return transact(context, &entry, change_one,
                    &(Command){put, name, condition, state, contents, ttl});
}

Status tensor_fill(Context *context, const char *name, Condition condition, const Fill *fill,
                   Nanoseconds ttl, TensorState *state) {
    Contents contents = {NULL, fill->datatype, fill->shape};
    TRY(buffer_create(context->tenant, shape_bytes(&fill->shape, fill->datatype),
                      &contents.buffer));
    const Tensor tensor = {contents.buffer->data, fill->datatype, fill->shape};
    Status status = device_fill(context->tenant->device, &tensor, &fill->element);
    if (status == STATUS_OK)
        status = transact(context, &(Entry){ENTRY_FILL, name, .ttl = ttl, .element = fill->element},
                          change_one, &(Command){put, name, condition, state, &contents, ttl});
    buffer_release(contents.buffer);
    return status;
}

static Status read_locked(const Resident *tensor, Condition condition, TensorState *state) {
    TRY(resident_check_exists(tensor));
    TRY(check_condition(tensor, condition));
    *state = state_of(tensor);
    return resident_snapshot(tensor, &state->contents.buffer);
}

Status tensor_read(const Context *context, const char *name, Condition condition,
                   TensorState *state) {
    Resident *tensor = NULL;
    TRY(resident_open(context->tenant, name, ACCESS_READ, &tensor));
    const Status status = read_locked(tensor, condition, state);
    resident_close(tensor);
    return status;
}

static Status check_patch(const Resident *tensor, Condition condition, const Patch *patch) {
    TRY(resident_check_exists(tensor));
    TRY(check_condition(tensor, condition));
    const size_t size = tensor->contents.buffer->bytes;
    if (patch->offset <= size && patch->bytes <= size - patch->offset) return STATUS_OK;
    return fail(STATUS_BAD_RANGE, "%zu bytes at offset %zu do not fit tensor \"%s\" of %zu",
                patch->bytes, patch->offset, tensor->slot.name, size);
}

static Status write_patch(Transaction *transaction, Resident *tensor, const Command *command) {
    const Patch *patch = command->patch;
    Buffer *buffer = NULL;
    TRY(check_patch(tensor, command->condition, patch));
    TRY(transaction_write_tensor(transaction, tensor, &buffer));
    TRY(transaction_add(transaction, (Change){CHANGE_WRITTEN, .written = tensor}));
    TRY(transaction_prepare(transaction));
    TRY(device_copy(buffer->tenant->device, buffer->data + patch->offset, patch->staged->data,
                    patch->bytes));
    return transaction_commit(transaction);
}

static NamedTensor as_bytes(const char *name, Buffer *staged) {
    return (NamedTensor){name, {staged, DATATYPE_UINT8, shape_vector(staged->bytes)}};
}

Status tensor_expect_patch(Context *context, const char *name, Buffer *staged) {
    const NamedTensor data = as_bytes(name, staged);
    return context_expect_data(context, &(Entry){ENTRY_PATCH, .tensors = &data, .tensor_count = 1});
}

Status tensor_patch(Context *context, const char *name, Condition condition, const Patch *patch,
                    TensorState *state) {
    if (patch->staged)
        return transact(
            context,
            &(Entry){ENTRY_PATCH, name, .offset = patch->offset,
                     .tensors = (NamedTensor[]){as_bytes(name, patch->staged)}, .tensor_count = 1},
            change_one, &(Command){write_patch, name, condition, state, .patch = patch});
    Resident *tensor = NULL;
    TRY(resident_open(context->tenant, name, ACCESS_READ, &tensor));
    const Status status = check_patch(tensor, condition, patch);
    resident_close(tensor);
    return status;
}

static Status move_locked(Transaction *transaction, Resident *from, Resident *to,
                          const Command *command) {
    const Contents *contents = &from->contents;
    TRY(resident_check_removable(from));
    TRY(check_condition(from, command->condition));
    if (to->slot.exists) TRY(resident_check_replaceable(to, contents->datatype, &contents->shape));
    TRY(transaction_put(transaction,
                        (TensorChange){to, *contents, 0, from->metadata != NULL, from->metadata,
                                       .is_lasting = !from->slot.owner}));
    if (from != to) TRY(transaction_delete(transaction, from));
    TRY(transaction_commit(transaction));
    *command->state = state_of(to);
    return STATUS_OK;
}

static Status move(Transaction *transaction, void *arguments) {
    const Command *command = arguments;
    Claims claims = {.tenant = transaction->context->tenant};
    Resident *from = NULL;
    Resident *to = NULL;
    Status status = claims_add(&claims, command->name, ACCESS_WRITE, &from);
    if (status == STATUS_OK) status = claims_add(&claims, command->to, ACCESS_WRITE, &to);
    if (status == STATUS_OK) {
        transaction_lock(transaction, &claims);
        status = move_locked(transaction, from, to, command);
        claims_unlock(&claims);
    }
    claims_free(&claims);
    return status;
}

Status tensor_move(Context *context, const char *from, const char *to, Condition condition,
                   TensorState *state) {
    return transact(context, &(Entry){ENTRY_MOVE, from, to}, move,
                    &(Command){NULL, from, condition, state, .to = to});
}

static Status remove_tensor(Transaction *transaction, Resident *tensor, const Command *command) {
    TRY(resident_check_removable(tensor));
    TRY(check_condition(tensor, command->condition));
    TRY(transaction_delete(transaction, tensor));
    return transaction_commit(transaction);
}

Status tensor_delete(Context *context, const char *name, Condition condition) {
    return transact(context, &(Entry){ENTRY_DELETE}, change_one,
                    &(Command){remove_tensor, name, condition});
}
