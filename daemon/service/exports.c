#include "daemon/service/exports.h"

#include "daemon/service/regions.h"
#include "daemon/store/transaction.h"

#include <stdlib.h>

typedef struct Export Export;

struct Export {
    Status (*action)(Export *export);
    ExportKind kind;
    const char *name;
    ExportView view;

    Transaction *transaction;
    Optimizer *optimizer; // locked; NULL for a single tensor
    Claims claims;
    Resident **tensors;
    size_t count;
    Buffer *block;
};

static Status gather(Export *export) {
    size_t count = 1;
    if (export->kind == EXPORT_OPTIMIZER) {
        TRY(transaction_open_optimizer(export->transaction, export->name, &export->optimizer));
        TRY(optimizer_check_exists(export->optimizer));
        count = export->optimizer->definition.param_count;
    }
    export->tensors = (Resident **)calloc(count, sizeof *export->tensors);
    if (!export->tensors) return fail_out_of_host_memory();
    for (; export->count < count; export->count++) {
        const char *name =
            export->optimizer
                ? export->optimizer->definition.params[export->count].tensor->slot.name
                : export->name;
        TRY(claims_add(&export->claims, name, ACCESS_WRITE, &export->tensors[export->count]));
    }
    return STATUS_OK;
}

static Status with_tensors(Transaction *transaction, void *arguments) {
    Export export = *(const Export *)arguments;
    export.transaction = transaction;
    export.claims.tenant = transaction->context->tenant;
    TRY(regions_check_gpu(export.claims.tenant));
    Status status = gather(&export);
    if (status == STATUS_OK) {
        transaction_lock(transaction, &export.claims);
        status = resident_check_exists(export.tensors[0]);
        if (status == STATUS_OK) status = export.action(&export);
        claims_unlock(&export.claims);
    }
    if (export.optimizer) slot_close(&export.optimizer->slot);
    // Freeing a block waits for the whole device, so no lock is held for it.
    buffer_release(export.block);
    claims_free(&export.claims);
    free((void *)export.tensors);
    return status;
}

// Takes the buffer, unless it is NULL and the tensor stays where it is.
static Status add_move(const Export *export, Resident *tensor, Buffer *to, bool is_exported) {
    if (to)
        TRY(transaction_add(export->transaction,
                            (Change){CHANGE_BUFFER, .buffer = {&tensor->contents.buffer, to}}));
    return transaction_add(export->transaction,
                           (Change){CHANGE_EXPORT, .export = {tensor, is_exported}});
}

static size_t room_for(const Resident *tensor) {
    return round_up(max_size(tensor->contents.buffer->bytes, 1), DEVICE_ALIGNMENT);
}

static Status move_into_block(Export *export) {
    Tenant *tenant = export->claims.tenant;
    size_t bytes = 0;
    for (size_t i = 0; i < export->count; i++) bytes += room_for(export->tensors[i]);
    TRY(buffer_create_block(tenant, bytes, &export->block));
    for (size_t i = 0, offset = 0; i < export->count; offset += room_for(export->tensors[i++])) {
        const Buffer *from = export->tensors[i]->contents.buffer;
        Buffer *to = NULL;
        TRY(buffer_create_part(export->block, offset, from->bytes, &to));
        TRY(add_move(export, export->tensors[i], to, true));
        TRY(device_copy(tenant->device, to->data, from->data, from->bytes));
    }
    return STATUS_OK;
}

static const Buffer *exported_block(const Resident *tensor) {
    return tensor->exported ? tensor->contents.buffer->block : NULL;
}

static Status create(Export *export) {
    Resident *const *tensors = export->tensors;
    for (size_t i = 1; i < export->count; i++)
        if (exported_block(tensors[i]) != exported_block(tensors[0]))
            return fail(STATUS_CONFLICT,
                        "\"%s\" and \"%s\" are not exported together; release the export first",
                        tensors[0]->slot.name, tensors[i]->slot.name);
    if (!exported_block(tensors[0])) TRY(move_into_block(export));
    TRY(transaction_commit(export->transaction));
    if (export->optimizer) export->optimizer->is_exported = true;
    export->view.describe(export->view.text, export->kind, tensors, export->count);
    return STATUS_OK;
}

// Where there is no room to move out, a tensor stays in its block as an ordinary one.
static Status release(Export *export) {
    for (size_t i = 0; i < export->count; i++) {
        Resident *tensor = export->tensors[i];
        if (!tensor->exported) continue;
        Buffer *copy = NULL;
        const Status status = buffer_clone(tensor->contents.buffer, &copy);
        if (status != STATUS_OUT_OF_MEMORY) TRY(status);
        TRY(add_move(export, tensor, copy, false));
    }
    TRY(transaction_commit(export->transaction));
    if (export->optimizer) export->optimizer->is_exported = false;
    return STATUS_OK;
}

Status export_create(Context *context, ExportKind kind, const char *name, ExportView view) {
    return transact(context, &(Entry){ENTRY_EXPORT}, with_tensors,
                    &(Export){create, kind, name, view});
}

Status export_release(Context *context, ExportKind kind, const char *name) {
    return transact(context, &(Entry){ENTRY_NOTHING}, with_tensors, &(Export){release, kind, name});
}
