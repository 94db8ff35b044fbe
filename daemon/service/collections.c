#include "daemon/service/collections.h"

#include "daemon/store/transaction.h"
#include "protocol/array.h"

Status collection_add(Collection *collection, NamedTensor tensor) {
    Status status = meter_charge(collection->meter, sizeof tensor + strlen(tensor.name));
    if (status == STATUS_OK) status = pool_adopt(&collection->strings, &tensor.name);
    if (status == STATUS_OK) status = ARRAY_APPEND(collection->items, collection->count, tensor);
    if (status != STATUS_OK) buffer_release(tensor.contents.buffer);
    return status;
}

Status collection_set_metadata(Collection *collection, const char *const *pairs) {
    size_t count = 0;
    while (pairs[count]) count++;
    const char **copy = (const char **)pool_copy(&collection->strings, (const void *)pairs,
                                                 (count + 1) * sizeof *pairs);
    if (!copy) return fail_out_of_host_memory();
    for (size_t i = 0; i < count; i++) {
        TRY(meter_charge(collection->meter, sizeof *pairs + strlen(pairs[i])));
        TRY(pool_adopt(&collection->strings, &copy[i]));
    }
    collection->metadata = copy;
    return STATUS_OK;
}

const char *collection_metadata(const Collection *collection, const char *key) {
    for (const char **pair = collection->metadata; pair && *pair; pair += 2)
        if (strcmp(pair[0], key) == 0) return pair[1];
    return NULL;
}

void collection_free(Collection *collection) {
    for (size_t i = 0; i < collection->count; i++)
        buffer_release(collection->items[i].contents.buffer);
    free(collection->items);
    pool_free(&collection->strings);
    *collection = (Collection){0};
}

// So every tensor is aligned in a file.
static int compare_for_file(const void *left, const void *right) {
    const NamedTensor *a = left;
    const NamedTensor *b = right;
    const int wider =
        (int)datatype_size(b->contents.datatype) - (int)datatype_size(a->contents.datatype);
    return wider != 0 ? wider : strcmp(a->name, b->name);
}

static Status collect_metadata(const Claims *claims, Collection *collection) {
    const Metadata **sources = (const Metadata **)calloc(claims->count + 1, sizeof *sources);
    if (!sources) return fail_out_of_host_memory();
    size_t count = 0;
    for (size_t i = 0; i < claims->count; i++)
        if (claims->items[i].resident->metadata)
            sources[count++] = claims->items[i].resident->metadata;
    const char **merged = NULL;
    Status status = count > 0 ? metadata_merge(sources, count, &merged) : STATUS_OK;
    if (status == STATUS_OK && merged) status = collection_set_metadata(collection, merged);
    free((void *)merged);
    free((void *)sources);
    return status;
}

static Status collect_locked(const Claims *claims, Collection *collection) {
    for (size_t i = 0; i < claims->count; i++) {
        const Resident *tensor = claims->items[i].resident;
        if (!tensor->slot.exists) continue;
        NamedTensor named = {tensor->slot.name, tensor->contents};
        TRY(resident_snapshot(tensor, &named.contents.buffer));
        TRY(collection_add(collection, named));
    }
    return collect_metadata(claims, collection);
}

Status tensors_collect(const Context *context, const char *prefix, Collection *collection) {
    Claims claims = {.tenant = context->tenant};
    Status status = claims_add_prefixed(&claims, prefix);
    if (status == STATUS_OK) {
        claims_lock(&claims);
        status = collect_locked(&claims, collection);
        claims_unlock(&claims);
    }
    claims_free(&claims);
    if (collection->count > 1)
        qsort(collection->items, collection->count, sizeof *collection->items, compare_for_file);
    return status;
}

Entry collection_entry(const Collection *collection, EntryKind kind, const char *name) {
    return (Entry){kind, name, .tensors = collection->items, .tensor_count = collection->count,
                   .metadata = collection->metadata};
}

typedef struct {
    const Collection *collection;
    Claims claims;
    Resident **targets;
    Metadata *metadata;
} PutAll;

static Status put_locked(Transaction *transaction, const PutAll *command) {
    for (size_t i = 0; i < command->collection->count; i++) {
        const Contents *contents = &command->collection->items[i].contents;
        TRY(resident_check_replaceable(command->targets[i], contents->datatype, &contents->shape));
        TRY(transaction_put(transaction, (TensorChange){command->targets[i], *contents, 0, true,
                                                        command->metadata}));
    }
    return transaction_commit(transaction);
}

static Status put_all(Transaction *transaction, void *arguments) {
    PutAll *command = arguments;
    transaction_lock(transaction, &command->claims);
    const Status status = put_locked(transaction, command);
    claims_unlock(&command->claims);
    return status;
}

static Status claim_and_put(Context *context, PutAll *command) {
    const Collection *collection = command->collection;
    if (!command->targets) return fail_out_of_host_memory();
    if (collection->metadata)
        TRY(metadata_create(context->tenant, collection->metadata, &command->metadata));
    for (size_t i = 0; i < collection->count; i++) {
        const char *name = collection->items[i].name;
        TRY(status_about(claims_add(&command->claims, name, ACCESS_WRITE, &command->targets[i]),
                         "tensor", name));
    }
    const Entry entry = collection_entry(collection, ENTRY_PUT_ALL, NULL);
    return transact(context, &entry, put_all, command);
}

Status tensors_put_all(Context *context, const Collection *collection) {
    PutAll command = {collection,
                      {context->tenant},
                      (Resident **)calloc(collection->count + 1, sizeof *command.targets)};
    const Status status = claim_and_put(context, &command);
    claims_free(&command.claims);
    metadata_release(command.metadata);
    free((void *)command.targets);
    return status;
}

static Status delete_locked(Transaction *transaction, const Claims *claims) {
    for (size_t i = 0; i < claims->count; i++) {
        Resident *tensor = claims->items[i].resident;
        if (!tensor->slot.exists) continue;
        TRY(resident_check_removable(tensor));
        TRY(transaction_delete(transaction, tensor));
    }
    return transaction_commit(transaction);
}

static Status delete_all(Transaction *transaction, void *count) {
    Claims claims = {.tenant = transaction->context->tenant};
    Status status = claims_add_prefixed(&claims, transaction->entry->name);
    if (status == STATUS_OK) {
        for (size_t i = 0; i < claims.count; i++) claims.items[i].access = ACCESS_WRITE;
        transaction_lock(transaction, &claims);
        status = delete_locked(transaction, &claims);
        claims_unlock(&claims);
    }
    claims_free(&claims);
    *(size_t *)count = transaction->change_count;
    return status;
}

Status tensors_delete_all(Context *context, const char *prefix, size_t *count) {
    return transact(context, &(Entry){ENTRY_DELETE, prefix}, delete_all, count);
}
