#include "tests/unit/device.h"

#include <float.h>
#include <stdio.h>
#include <string.h>

enum { MAX_MISMATCHES = 6, DESCRIPTION_SIZE = 512 };

static char description[DESCRIPTION_SIZE];
static int mismatches;

void begin_expectations(void) {
    description[0] = '\0';
    mismatches = 0;
}

void end_expectations(void) {
    if (mismatches > 0) fail_test("%d results were wrong", mismatches);
}

void describe_case(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(description, sizeof description, format, arguments);
    va_end(arguments);
}

void report_mismatch(const char *format, ...) {
    char message[DESCRIPTION_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    print_error("%s, misaligned by %zu: %s\n", description, device.misalignment, message);
    if (++mismatches == MAX_MISMATCHES) end_expectations();
}

void expect_ok(Status status) {
    if (status != STATUS_OK)
        fail_test("%s: %s: %s", description, status_code(status), status_message());
}

Wanted *wanted_array(size_t count) {
    return host_array(count, sizeof(Wanted));
}

Wanted wanted_sum(const Wanted *terms, size_t count, double divisor) {
    long double value = 0;
    long double scale = 0;
    for (size_t i = 0; i < count; i++) {
        value += terms[i].value;
        scale += terms[i].scale;
    }
    return (Wanted){(double)value / divisor, (double)scale / divisor};
}

bool within_bound(Datatype datatype, double got, Wanted wanted) {
    if (isnan(got) || isnan(wanted.value)) return isnan(got) && isnan(wanted.value);
    if (got == wanted.value || isinf(wanted.value)) return got == wanted.value;
    const double error =
        datatype == DATATYPE_FP64 ? DBL_MIN + 1e-12 * wanted.scale : 1e-6 + 1e-5 * wanted.scale;
    return got >= rounded_to(datatype, wanted.value - error) &&
           got <= rounded_to(datatype, wanted.value + error);
}

typedef struct {
    size_t count;
    size_t first;
    size_t last;
} Wrong;

static void mark_wrong(Wrong *wrong, size_t index) {
    if (wrong->count++ == 0) wrong->first = index;
    wrong->last = index;
}

static void report_wrong(const char *name, const Tensor *tensor, Wrong wrong, double got,
                         double wanted) {
    report_mismatch("%s %s%s: element %zu is %.17g, not %.17g (%zu are wrong, the last at %zu)",
                    name, datatype_name(tensor->datatype), shape_text(&tensor->shape).text,
                    wrong.first, got, wanted, wrong.count, wrong.last);
}

void expect_close(const char *name, const Tensor *tensor, const Wanted *wanted) {
    const double *got = download(tensor);
    Wrong wrong = {0};
    for (size_t i = 0, count = tensor_count(tensor); i < count; i++)
        if (!within_bound(tensor->datatype, got[i], wanted[i])) mark_wrong(&wrong, i);
    if (wrong.count) report_wrong(name, tensor, wrong, got[wrong.first], wanted[wrong.first].value);
}

void expect_equal(const char *name, const Tensor *tensor, const double *wanted) {
    const double *got = download(tensor);
    Wrong wrong = {0};
    for (size_t i = 0, count = tensor_count(tensor); i < count; i++)
        if (got[i] != wanted[i] && !(isnan(got[i]) && isnan(wanted[i]))) mark_wrong(&wrong, i);
    if (wrong.count) report_wrong(name, tensor, wrong, got[wrong.first], wanted[wrong.first]);
}

void expect_same_bits(const char *name, const Tensor *tensor, const void *wanted) {
    const char *got = download_bytes(tensor);
    if (memcmp(got, wanted, tensor_bytes(tensor)) == 0) return;
    const size_t size = datatype_size(tensor->datatype);
    const size_t count = tensor_count(tensor);
    Wrong wrong = {0};
    for (size_t i = 0; i < count; i++)
        if (memcmp(got + i * size, (const char *)wanted + i * size, size) != 0)
            mark_wrong(&wrong, i);
    report_wrong(name, tensor, wrong, decode(tensor->datatype, got, count)[wrong.first],
                 decode(tensor->datatype, wanted, count)[wrong.first]);
}
