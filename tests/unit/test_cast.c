// Between any two integer types, a value arrives whole or is a fault.
#include "tests/unit/call.h"

#include <string.h>

static const Datatype integers[] = {DATATYPE_INT8,   DATATYPE_INT16, DATATYPE_INT32,
                                    DATATYPE_INT64,  DATATYPE_UINT8, DATATYPE_UINT16,
                                    DATATYPE_UINT32, DATATYPE_UINT64};

__extension__ typedef __int128 Whole;

static bool holds(Datatype datatype, Whole value) {
    const Whole count = (Whole)1 << 8 * datatype_size(datatype);
    const Whole lowest = datatype_is_signed_integer(datatype) ? -count / 2 : 0;
    return value >= lowest && value < lowest + count;
}

// The value follows a 0, so that a fault has an index to get right.
static void check_cast(Datatype from, Datatype to, Whole value) {
    char given[2 * sizeof(uint64_t)] = {0};
    char wanted[2 * sizeof(uint64_t)] = {0};
    memcpy(given + datatype_size(from), &value, datatype_size(from));
    memcpy(wanted + datatype_size(to), &value, datatype_size(to));
    Call call = forward_call("cast");
    set_parameter(&call, "datatype", to);
    call.inputs[0] = upload_bytes(from, shape_vector(2), given);
    prepare_call(&call);
    const uint64_t fault = launch_call(&call);
    assert_int_equal(fault, holds(to, value)
                                ? NO_FAULT
                                : fault_word(device.lane->position, 1, FAULT_DOES_NOT_FIT));
    if (holds(to, value)) expect_same_bits("y", &call.outputs[0], wanted);
    end_case();
}

TEST(at_each_bound_and_one_past_it) {
    static const int powers[] = {0, 7, 8, 15, 16, 31, 32, 63, 64};
    for (size_t pair = 0; pair < COUNT_OF(integers) * COUNT_OF(integers); pair++) {
        const Datatype from = integers[pair / COUNT_OF(integers)];
        for (size_t i = 0; i < (small_run() ? 1 : COUNT_OF(powers)); i++) {
            const Whole bound = (Whole)1 << powers[i];
            const Whole values[] = {-bound - 1, -bound, bound - 1, bound};
            for (size_t k = 0; k < COUNT_OF(values); k++)
                if (holds(from, values[k]))
                    check_cast(from, integers[pair % COUNT_OF(integers)], values[k]);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(at_each_bound_and_one_past_it)};
    return run_on_each_backend(tests, COUNT_OF(tests));
}
