#include "daemon/durable/data_files.h"

#include "daemon/durable/manifest.h"
#include "protocol/array.h"

#include <inttypes.h>
#include <xxhash.h>

static int compare_with_file(const void *key, const void *file) {
    const uint64_t number = *(const uint64_t *)key;
    const uint64_t other = ((const DataFile *)file)->number;
    return (number > other) - (number < other);
}

Status data_files_add(DataFiles *files, DataFile file) {
    return ARRAY_APPEND(files->items, files->count, file);
}

void data_files_sort(DataFiles *files) {
    _Static_assert(offsetof(DataFile, number) == 0, "a file is its own key");
    if (files->count < 2) return;
    qsort(files->items, files->count, sizeof *files->items, compare_with_file);
    size_t kept = 1;
    for (size_t i = 1; i < files->count; i++) {
        DataFile *last = &files->items[kept - 1];
        if (files->items[i].number != last->number)
            files->items[kept++] = files->items[i];
        else
            last->logged_until = max_size(last->logged_until, files->items[i].logged_until);
    }
    files->count = kept;
}

DataFile *data_files_find(const DataFiles *files, uint64_t number) {
    if (files->count == 0) return NULL;
    return bsearch(&number, files->items, files->count, sizeof *files->items, compare_with_file);
}

uint64_t key_hash(const char *key) {
    return XXH3_64bits(key, strlen(key));
}

Status items_add(Items *items, const char *kind, const char *name, Tensor tensor, Item **item) {
    const Item added = {items->keys.size, tensor};
    text_printf(&items->keys, "%s/%s%c", kind, name, '\0');
    TRY(text_status(&items->keys));
    TRY(ARRAY_APPEND(items->items, items->count, added));
    *item = &items->items[items->count - 1];
    return STATUS_OK;
}

void items_print(Text *text, const Items *items) {
    text_append_string(text, "[");
    for (const Item *item = items->items; item < items->items + items->count; item++) {
        text_append_string(text, item > items->items ? ",[" : "[");
        text_append_quoted(text, item_key(items, item));
        text_printf(text, ",%" PRIu64 ",\"%s\",\"%s\",", item->place.file,
                    datatype_name(item->tensor.datatype),
                    shape_dims_text(&item->tensor.shape).text);
        manifest_print_word(text, item->place.checksum);
        text_append_string(text, "]");
    }
    text_append_string(text, "]");
}

void items_free(Items *items) {
    text_free(&items->keys);
    free(items->items);
    *items = (Items){0};
}
