#include "protocol/json_array.h"

#include "protocol/element.h"

#include <string.h>

#define NOT_SEEN SIZE_MAX

typedef struct {
    int rank;
    size_t dims[MAX_RANK];
    const char *at;
} Measurement;

static size_t count_commas(const char *start, const char *end) {
    size_t commas = 0;
    while (start < end) {
        // A byte-wide counter lets the compiler compare a whole vector at a time.
        const size_t length = min_size((size_t)(end - start), 240);
        uint8_t found = 0;
#pragma omp simd reduction(+ : found)
        for (size_t i = 0; i < length; i++) found = (uint8_t)(found + (start[i] == ','));
        commas += found;
        start += length;
    }
    return commas;
}

static Status fail_uneven_nesting(void) {
    return fail(STATUS_BAD_SHAPE, "the data is ragged: it mixes numbers and arrays at one depth");
}

static Status measure_numbers(Measurement *measurement, size_t *length) {
    const char *stop = measurement->at + strcspn(measurement->at, "[]");
    if (*stop != ']') return fail_uneven_nesting();
    *length = stop == measurement->at ? 0 : count_commas(measurement->at, stop) + 1;
    measurement->at = stop;
    return STATUS_OK;
}

static Status measure_array(Measurement *measurement, int depth);

// NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_RANK
static Status measure_rows(Measurement *measurement, int depth, size_t *length) {
    if (*measurement->at == ']') return STATUS_OK;
    for (;;) {
        TRY(measure_array(measurement, depth + 1));
        ++*length;
        if (*measurement->at == ']') return STATUS_OK;
        if (*measurement->at != ',')
            return fail(STATUS_BAD_JSON, "a comma is missing between two rows of the data");
        measurement->at = json_skip_space(measurement->at + 1);
    }
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_RANK
static Status measure_array(Measurement *measurement, int depth) {
    if (*measurement->at == ']') return fail(STATUS_BAD_JSON, "the data has a trailing comma");
    if (*measurement->at != '[') return fail_uneven_nesting();
    measurement->at = json_skip_space(measurement->at + 1);
    size_t length = 0;
    TRY(depth + 1 == measurement->rank ? measure_numbers(measurement, &length)
                                       : measure_rows(measurement, depth, &length));
    measurement->at = json_skip_space(measurement->at + 1);
    size_t *expected = &measurement->dims[depth];
    if (*expected != NOT_SEEN && *expected != length)
        return fail(STATUS_BAD_SHAPE, "the data is ragged: dimension %d has lengths %zu and %zu",
                    depth, *expected, length);
    *expected = length;
    return STATUS_OK;
}

Status json_array_measure(JsonSpan span, Shape *shape) {
    *shape = (Shape){0};
    Measurement measurement = {.at = span.start};
    for (const char *at = span.start; *at == '['; at = json_skip_space(at + 1)) {
        if (measurement.rank == MAX_RANK)
            return fail(STATUS_BAD_SHAPE, "the data nests deeper than %d dimensions", MAX_RANK);
        measurement.dims[measurement.rank++] = NOT_SEEN;
    }
    if (measurement.rank > 0) TRY(measure_array(&measurement, 0));
    for (int i = 0; i < measurement.rank; i++)
        TRY(shape_append(shape, (int64_t)measurement.dims[i]));
    return STATUS_OK;
}

bool json_array_is_integers(JsonSpan span) {
    return span.start + strspn(span.start, "0123456789-,[] \t\r\n") >= span.end;
}

// Only the elements that have more than zeros after a point need to be parsed.
bool json_array_has_fraction(JsonSpan span) {
    for (const char *at = span.start; (at += strcspn(at, ".eEIN")) < span.end;) {
        if (*at == '.') {
            at += 1 + strspn(at + 1, "0");
            if (*at < '1' || *at > '9') continue;
        }
        const char *element = at;
        while (element > span.start && !strchr("[, \t\r\n", element[-1])) element--;
        int64_t whole = 0;
        const char *stop = element_parse(element, span.end, DATATYPE_INT64, &whole);
        if (!stop || stop <= at) return true;
        at = stop;
    }
    return false;
}

bool json_array_is_booleans(JsonSpan span) {
    const char *first = span.start + strspn(span.start, "[ \t\r\n");
    return *first == 't' || *first == 'f';
}

// The nesting has been measured, so brackets need only be passed over.
static const char *skip_brackets(const char *at, const char *end, char bracket) {
    while (at < end && (*at == bracket || json_is_space(*at))) at++;
    return at;
}

static Status refuse_element(const char *at, const char *end, Datatype datatype, size_t index) {
    const Status status = element_refuse(at, end, datatype);
    status_prefix_message("element %zu: ", index);
    return status;
}

Status json_array_read(JsonSpan span, Datatype datatype, size_t count, Sink sink) {
    _Alignas(MAX_ELEMENT_SIZE) char batch[16384];
    const size_t size = datatype_size(datatype);
    size_t used = 0;
    const char *at = span.start;
    for (size_t i = 0; i < count; i++) {
        const char *element = skip_brackets(at, span.end, '[');
        at = element_parse(element, span.end, datatype, batch + used);
        if (!at) return refuse_element(element, span.end, datatype, i);
        const bool glued = at < span.end && *at != ',' && *at != ']' && !json_is_space(*at);
        if (glued) return refuse_element(element, span.end, datatype, i);
        at = skip_brackets(at, span.end, ']');
        const bool last = i + 1 == count;
        if (last ? at != span.end : *at++ != ',')
            return fail(STATUS_BAD_JSON, "a comma is missing after element %zu", i);
        used += size;
        if (used == sizeof batch || last) {
            TRY(sink.write(sink.context, batch, used));
            used = 0;
        }
    }
    return STATUS_OK;
}
