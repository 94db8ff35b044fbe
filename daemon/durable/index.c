#include "daemon/durable/index.h"

#include "daemon/durable/manifest.h"
#include "protocol/array.h"

#include <inttypes.h>
#include <unistd.h>
#include <xxhash.h>

enum { SHORTEST_PAGE = 512, USUAL_PAGE = 8 << 10, LONGEST_PAGE = 64 << 10 };

#define UNPLACED SIZE_MAX

// It ends after an array in a list, with a chance that follows that array's length.
static size_t page_size(const char *text, size_t left) {
    const char *const limit = text + min_size(left, LONGEST_PAGE);
    const char *start = text;
    for (const char *end = NULL; (end = memmem(start, (size_t)(limit - start), "],", 2));
         start = end) {
        end += 2;
        const size_t length = (size_t)(end - start);
        if (end - text >= SHORTEST_PAGE && XXH3_64bits(start, length) % USUAL_PAGE < length)
            return (size_t)(end - text);
    }
    return (size_t)(limit - text);
}

static int compare_pages(const void *left, const void *right) {
    const IndexPage *a = left;
    const IndexPage *b = right;
    if (a->checksum != b->checksum) return a->checksum < b->checksum ? -1 : 1;
    return (a->size > b->size) - (a->size < b->size);
}

// Each page gets the offset of an equal one among `known`, if there is any.
static Status cut_pages(Index *index, const Text *description, const IndexPage *known,
                        size_t count) {
    for (size_t start = 0; start < description->size;) {
        const char *text = description->data + start;
        IndexPage page = {.size = page_size(text, description->size - start)};
        page.checksum = XXH3_64bits(text, page.size);
        const IndexPage *same = bsearch(&page, known, count, sizeof page, compare_pages);
        page.offset = same ? same->offset : UNPLACED;
        TRY(ARRAY_APPEND(index->pages, index->count, page));
        start += page.size;
    }
    return STATUS_OK;
}

static Status append_pages(const DataWriter *writer, Index *index, const char *text, int file) {
    for (IndexPage *page = index->pages; page < index->pages + index->count; text += page++->size) {
        if (page->offset != UNPLACED) continue;
        page->offset = index->file_bytes;
        TRY(file_write(file, text, page->size, page->offset));
        index->file_bytes += page->size;
        *writer->written_bytes += page->size;
    }
    return STATUS_OK;
}

Status index_write(const DataWriter *writer, const Index *former, const Text *description,
                   Index *index) {
    *index = (Index){former->file, former->file_bytes};
    IndexPage *known = array_copy(former->pages, former->count, sizeof *known);
    if (!known) return fail_out_of_host_memory();
    qsort(known, former->count, sizeof *known, compare_pages);
    const Status status = cut_pages(index, description, known, former->count);
    free(known);
    TRY(status);

    size_t grown = former->file_bytes;
    for (size_t i = 0; i < index->count; i++)
        if (index->pages[i].offset == UNPLACED) grown += index->pages[i].size;
    const bool starts_afresh = former->file == 0 || grown > description->size / 2 * 3;
    if (starts_afresh) {
        index->file = (*writer->next_file)++;
        index->file_bytes = 0;
        for (size_t i = 0; i < index->count; i++) index->pages[i].offset = UNPLACED;
    }
    int file = -1;
    TRY((starts_afresh ? file_create : file_open_to_write)(
        writer->directory, file_name((FileId){FILE_INDEX, index->file}).text, &file));
    return file_finish(file, append_pages(writer, index, description->data, file));
}

static Status read_pages(const Index *index, int file, Text *description) {
    for (const IndexPage *page = index->pages; page < index->pages + index->count; page++) {
        char *room = text_reserve(description, page->size);
        TRY(text_status(description));
        TRY(file_read(file, room, page->size, page->offset));
        if (XXH3_64bits(room, page->size) != page->checksum)
            return fail_damaged("a checksum is wrong");
        text_commit(description, page->size);
    }
    return STATUS_OK;
}

Status index_read(const Index *index, int directory, Text *description) {
    const FileName name = file_name((FileId){FILE_INDEX, index->file});
    int file = -1;
    TRY(status_about(file_open(directory, name.text, &file), "file", name.text));
    const Status status = read_pages(index, file, description);
    close(file);
    return status_about(status, "file", name.text);
}

void index_print(Text *text, const Index *index) {
    text_printf(text, "\"index\":%" PRIu64 ",\"pages\":[", index->file);
    for (const IndexPage *page = index->pages; page < index->pages + index->count; page++) {
        text_separate(text);
        text_printf(text, "[%zu,%zu,", page->offset, page->size);
        manifest_print_word(text, page->checksum);
        text_append_string(text, "]");
    }
    text_append_string(text, "]");
}

Status index_parse(Index *index, json_t *owner) {
    const json_t *pages = json_object_get(owner, "pages");
    *index = (Index){(uint64_t)json_integer_value(json_object_get(owner, "index"))};
    for (size_t i = 0; i < json_array_size(pages); i++) {
        json_int_t offset = 0;
        json_int_t size = 0;
        json_t *checksum = NULL;
        if (json_unpack(json_array_get(pages, i), "[IIo]", &offset, &size, &checksum) != 0 ||
            offset < 0 || size <= 0 || size > LONGEST_PAGE)
            return fail_damaged("a page is malformed");
        const IndexPage page = {manifest_word(checksum), (size_t)size, (size_t)offset};
        TRY(ARRAY_APPEND(index->pages, index->count, page));
        index->file_bytes = max_size(index->file_bytes, page.offset + page.size);
    }
    return index->count > 0 ? STATUS_OK : fail_damaged("a tenant has no pages");
}
