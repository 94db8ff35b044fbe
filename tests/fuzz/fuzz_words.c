// The short texts: numbers, shapes, names, paths, base64 and a manifest's first line.
#include "daemon/checkpoint/manifest.h"
#include "daemon/http/target.h"
#include "protocol/base64.h"
#include "protocol/name.h"
#include "protocol/number_text.h"
#include "protocol/plain_floats.h"
#include "tests/fuzz/fuzz.h"

#include <math.h>
#include <string.h>

static void check_float(const char *text, size_t size) {
    float quick = 0;
    float exact = 0;
    const char *quick_end = plain_float_parse(text, text + size, &quick);
    const char *exact_end = number_parse_float(text, text + size, &exact);
    require(!quick_end || (quick_end == exact_end && quick == exact));
    if (!exact_end || !isfinite(exact)) return;
    char printed[MAX_NUMBER_TEXT];
    float again = 0;
    require(number_parse_float(printed, number_print_float(printed, exact), &again) &&
            again == exact);
}

void fuzz(char *text, size_t size) {
    check_float(text, size);
    Shape shape;
    (void)shape_parse(text, &shape);
    (void)name_check(text);
    char decoded[64];
    (void)base64_decode(text, decoded, sizeof decoded);
    const char *state = NULL;
    uint64_t checksum = 0;
    (void)manifest_check(&(Text){.data = text, .size = size, .capacity = size + 1}, &state,
                         &checksum);
    Path path;
    if (path_parse(&path, text) == STATUS_OK)
        for (size_t i = 0; i < path.count; i++) require(strlen(path.segments[i]) <= size);
}
