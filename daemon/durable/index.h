// A tenant's description, which is JSON, as pages in an index file.
//
// Where a page ends depends only on the text just before. So a small change to a long description
// leaves most pages as they were, and only the others are appended to the file.
#pragma once

#include "daemon/durable/data_files.h"

#include <jansson.h>

typedef struct {
    uint64_t checksum;
    size_t size;
    size_t offset;
} IndexPage;

// Zero is none.
typedef struct {
    uint64_t file;
    size_t file_bytes;
    IndexPage *pages;
    size_t count;
} Index;

// Writes and syncs it. The caller syncs the directory, and frees `index` whatever the result.
Status index_write(const DataWriter *writer, const Index *former, const Text *description,
                   Index *index);
Status index_read(const Index *index, int directory, Text *description);

// As the members "index" and "pages" of an object.
void index_print(Text *text, const Index *index);
Status index_parse(Index *index, json_t *owner);
