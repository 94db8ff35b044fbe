#include "kernels/op.h"

#include <string.h>

// The build lists the files under kernels/ops/ in op_list.h, as OP(name).
#define OP(name) extern const Op op_##name;
#include "op_list.h"
#undef OP

static const Op *const ops[] = {
#define OP(name) &op_##name,
#include "op_list.h"
#undef OP
};

_Static_assert(COUNT_OF(ops) <= MAX_OPS, "raise MAX_OPS");

size_t op_count(void) {
    return COUNT_OF(ops);
}

const Op *op_at(size_t index) {
    return ops[index];
}

const Op *op_find(const char *name) {
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        if (strcmp(ops[i]->name, name) == 0) return ops[i];
    return NULL;
}
