// One element of each type: it prints as text that reads back the same.
#include "protocol/element.h"
#include "protocol/number_text.h"
#include "protocol/plain_floats.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

static void check_quick_float(const char *text, size_t size) {
    float quick = 0;
    float exact = 0;
    const char *quick_end = plain_float_parse(text, text + size, &quick);
    const char *exact_end = number_parse_float(text, text + size, &exact);
    require(!quick_end || (quick_end == exact_end && quick == exact));
}

static void check_round_trip(const char *text, size_t size, Datatype datatype) {
    uint64_t element = 0;
    uint64_t again = 0;
    if (!element_parse(text, text + size, datatype, &element)) {
        require(element_refuse(text, text + size, datatype) != STATUS_OK);
        return;
    }
    Text printed = {0};
    elements_print(&printed, datatype, &element, 1);
    require(element_parse_string(printed.data, datatype, &again) == STATUS_OK);
    require(again == element || strstr(printed.data, "NaN"));
    text_free(&printed);
}

void fuzz(char *text, size_t size) {
    check_quick_float(text, size);
    for (Datatype datatype = DATATYPE_NONE + 1; datatype < DATATYPE_END; datatype++)
        check_round_trip(text, size, datatype);
}
