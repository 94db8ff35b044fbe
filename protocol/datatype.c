#include "protocol/datatype.h"

#include "protocol/name.h"

#include <strings.h>

static const struct {
    const char *protocol;
    const char *numpy;
} names[DATATYPE_END] = {
    [DATATYPE_NONE] = {"none", "none"},       [DATATYPE_BOOL] = {"BOOL", "bool"},
    [DATATYPE_UINT8] = {"UINT8", "uint8"},    [DATATYPE_UINT16] = {"UINT16", "uint16"},
    [DATATYPE_UINT32] = {"UINT32", "uint32"}, [DATATYPE_UINT64] = {"UINT64", "uint64"},
    [DATATYPE_INT8] = {"INT8", "int8"},       [DATATYPE_INT16] = {"INT16", "int16"},
    [DATATYPE_INT32] = {"INT32", "int32"},    [DATATYPE_INT64] = {"INT64", "int64"},
    [DATATYPE_FP16] = {"FP16", "float16"},    [DATATYPE_BF16] = {"BF16", "bfloat16"},
    [DATATYPE_FP32] = {"FP32", "float32"},    [DATATYPE_FP64] = {"FP64", "float64"},
};

const char *datatype_name(Datatype datatype) {
    return names[datatype].protocol;
}

Status datatype_parse(const char *name, Datatype *datatype) {
    for (Datatype each = DATATYPE_BOOL; each < DATATYPE_END; each++) {
        if (strcasecmp(name, names[each].protocol) == 0 ||
            strcasecmp(name, names[each].numpy) == 0) {
            *datatype = each;
            return STATUS_OK;
        }
    }
    NameList known = {0};
    for (Datatype each = DATATYPE_BOOL; each < DATATYPE_END; each++)
        name_list_add(&known, names[each].protocol);
    return fail_unknown(STATUS_BAD_DATATYPE, "datatype", name, &known);
}
