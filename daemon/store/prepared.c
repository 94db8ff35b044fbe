#include "daemon/store/prepared.h"

#include <stdlib.h>
#include <utlist.h>

struct PreparedLink {
    Prepared *prepared;
    Buffer *source;
    PreparedLink *prev, *next; // among the source's
};

struct Prepared {
    uint64_t digest[2];
    Buffer *buffer;
    PreparedLink links[MOST_PREPARED_SOURCES];
    size_t link_count;
    Prepared *prev, *next; // among the tenant's
};

void buffer_freeze(Buffer *buffer) {
    buffer->freezes++;
}

void buffer_thaw(Buffer *buffer) {
    if (--buffer->freezes == 0) prepared_forget(buffer);
}

// NOLINTBEGIN(clang-analyzer-unix.Malloc): each is on its tenant's list and its sources'
// The tenant's mutex is held before, and not afterwards. Returns whether there was one.
// NOLINTNEXTLINE(readability-function-cognitive-complexity): utlist's macros
static bool drop(Tenant *tenant, Prepared *prepared) {
    for (size_t i = 0; prepared && i < prepared->link_count; i++)
        DL_DELETE(prepared->links[i].source->prepared, &prepared->links[i]);
    if (prepared) DL_DELETE(tenant->prepared, prepared);
    pthread_mutex_unlock(&tenant->prepared_mutex);
    if (!prepared) return false;
    tenant->prepared_bytes -= prepared->buffer->bytes;
    buffer_release(prepared->buffer);
    free(prepared);
    return true;
}

void prepared_forget(Buffer *source) {
    do pthread_mutex_lock(&source->tenant->prepared_mutex);
    while (drop(source->tenant, source->prepared ? source->prepared->prepared : NULL));
}

bool prepared_evict_one(Tenant *tenant) {
    pthread_mutex_lock(&tenant->prepared_mutex);
    Prepared *oldest = tenant->prepared;
    while (oldest && buffer_is_shared(oldest->buffer)) oldest = oldest->next;
    return drop(tenant, oldest);
}

static bool follows(const Prepared *prepared, const Recipe *recipe, Buffer *const *inputs) {
    bool is_same = memcmp(prepared->digest, recipe->digest, sizeof recipe->digest) == 0 &&
                   prepared->link_count == recipe->source_count;
    for (size_t i = 0; is_same && i < prepared->link_count; i++)
        is_same = prepared->links[i].source == inputs[recipe->sources[i]];
    return is_same;
}

bool prepared_find(Tenant *tenant, const Recipe *recipes, size_t count, Buffer *const *inputs,
                   Buffer **found) {
    bool has_all = true;
    pthread_mutex_lock(&tenant->prepared_mutex);
    for (size_t i = 0; i < count; i++) {
        const PreparedLink *link = inputs[recipes[i].sources[0]]->prepared;
        while (link && !follows(link->prepared, &recipes[i], inputs)) link = link->next;
        found[i] = link ? buffer_retain(link->prepared->buffer) : NULL;
        has_all &= link != NULL;
    }
    pthread_mutex_unlock(&tenant->prepared_mutex);
    return has_all;
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): utlist's macros
Status prepared_add(const Recipe *recipe, Buffer *const *inputs, Buffer *prepared) {
    Tenant *tenant = prepared->tenant;
    Prepared *added = malloc(sizeof *added);
    if (!added) return fail_out_of_host_memory();
    *added = (Prepared){{recipe->digest[0], recipe->digest[1]},
                        buffer_retain(prepared),
                        .link_count = recipe->source_count};
    tenant->prepared_bytes += prepared->bytes;
    pthread_mutex_lock(&tenant->prepared_mutex);
    DL_APPEND(tenant->prepared, added);
    for (size_t i = 0; i < added->link_count; i++) {
        added->links[i] = (PreparedLink){added, inputs[recipe->sources[i]]};
        DL_APPEND(added->links[i].source->prepared, &added->links[i]);
    }
    pthread_mutex_unlock(&tenant->prepared_mutex);
    return STATUS_OK;
}
// NOLINTEND(clang-analyzer-unix.Malloc)
