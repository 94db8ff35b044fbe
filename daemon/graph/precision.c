#include "daemon/graph/precision.h"

#include "protocol/name.h"
#include "protocol/util.h"

#include <string.h>

static const char *const names[] = {"fp32", "tf32", "fp16", "bf16"};

const char *precision_name(Precision precision) {
    return names[precision];
}

Status precision_parse(const char *name, Precision *precision) {
    NameList known = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        *precision = (Precision)i;
        if (strcmp(name, names[i]) == 0) return STATUS_OK;
        name_list_add(&known, names[i]);
    }
    return fail_unknown(STATUS_BAD_REQUEST, "precision", name, &known);
}
