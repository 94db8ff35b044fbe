// A JSON request. A scanner cuts out every number and every array of numbers as a span of the
// text, and jansson reads the rest, the envelope, in which each span stands as its index. So tensor
// data costs no tree, and may hold NaN and 64-bit integers, which jansson refuses.
//
// A jansson integer in `root` is therefore never a value: read numbers through this header.
#pragma once

#include "protocol/json_array.h"
#include "protocol/meter.h"

#include <jansson.h>

enum { MAX_JSON_ENVELOPE = 16 << 20, MAX_JSON_VALUES = 1 << 20, MAX_JSON_DEPTH = 32 };

// On what a document holds apart from its numbers. An array of numbers is one value, and an empty
// object, which costs as much as a full one, is two.
typedef struct {
    size_t bytes;
    size_t values;
    Meter meter; // for the tree, and whatever else a reader builds from it
} JsonLimits;

#define JSON_REQUEST_LIMITS(meter) ((JsonLimits){MAX_JSON_ENVELOPE, MAX_JSON_VALUES, meter})
// For what the daemon wrote: a checkpoint or a reply may be larger than any request that led to it.
#define JSON_NO_LIMITS ((JsonLimits){SIZE_MAX, SIZE_MAX})

typedef struct {
    JsonLimits limits;
    json_t *root;
    JsonSpan *spans;
    size_t span_count;
    json_t *reparsed; // keeps what json_document_list() made
} JsonDocument;

// `text` ends in a NUL and outlives the document. Free the document whatever the result.
Status json_document_parse(JsonDocument *document, const char *text, size_t size);
// The same, with other limits than a request's.
Status json_document_parse_within(JsonDocument *document, const char *text, size_t size,
                                  JsonLimits limits);
// The same, where `skipped` is a value that json_find_member() found. It is not read.
Status json_document_parse_around(JsonDocument *document, JsonSpan whole, JsonSpan skipped,
                                  JsonLimits limits);
void json_document_free(JsonDocument *document);

// Whether `node` is a number, a boolean or an array of them, and if so its text.
bool json_document_span(const JsonDocument *document, const json_t *node, JsonSpan *span);

// `node` as an array of strings or objects, or NULL if it is none.
json_t *json_document_list(JsonDocument *document, json_t *node);

// One number, or true or false, as a `datatype`. A string that holds one serves too, since a query
// string has no types.
Status json_document_scalar(const JsonDocument *document, const json_t *node, Datatype datatype,
                            void *value);

// For where numbers belong: refuses a string, or an array that begins with one.
Status json_check_unquoted(const json_t *node);

// A flat array of at most `capacity` numbers.
Status json_document_numbers(const JsonDocument *document, const json_t *node, Datatype datatype,
                             void *values, size_t capacity, size_t *count);

// Refuses a key that is not in `known`, which ends in NULL. `kind` is what to call a key.
Status json_check_keys(json_t *object, const char *kind, const char *const *known);

// The text of an array that is a member of the outermost object, found without building anything.
// It is empty if there is none. `key` has its quotes.
JsonSpan json_find_member(const char *text, const char *key);

// An object of strings as its keys and values in turn, and then NULL. Free the array.
Status json_string_pairs(json_t *object, const char ***pairs);

// The member, or NULL if it is missing or null: some clients write null for what is unset.
json_t *json_member(const json_t *object, const char *key);
