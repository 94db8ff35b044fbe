// How runs advance their generators. What each op draws is in tests/unit/test_catalogue.c.
#include "tests/api/api.h"
#include "tests/api/steps.h"

#include <signal.h>
#include <stdio.h>

// clang-format off
#define DRAW(generator, y) OP_WITH("randint", "'generator':" generator, "'y':'" y "'", "'high':4294967296")
// The first word that Philox4x32-10 is known to give for a key and a counter of zeros, 0x6627e8d5.
#define FIRST_DRAW "[1713891541]"

static void put_generator(void) {
    expect("PUT /v2/tensors/g?datatype=INT64", "[0,0]");
}

TEST(a_call_advances_a_resident_generator_and_leaves_numbers_alone) {
    put_generator();
    expect(INFER("randint"), "{'inputs':{'generator':'g'},'parameters':{'high':4294967296}}",
           "{'outputs':[{'name':'y','data':" FIRST_DRAW "}]}");
    expect_tensor("g", "[0,1]");
    expect(INFER("randint"), "{'inputs':{'generator':[0,0]},'parameters':{'high':4294967296}}",
           "{'outputs':[{'data':" FIRST_DRAW "}]}");
}

TEST(each_step_of_each_run_draws_afresh) {
    put_generator();
    expect(RUN, "{'steps':[" DRAW("'g'", "a") "," DRAW("'g'", "b") "," BINARY("ne", "a", "b", "differ") "],'outputs':['a','differ']}",
           "{'outputs':[{'data':" FIRST_DRAW "},{'data':[true]}]}");
    expect_tensor("g", "[0,2]");
    expect(RUN, "{'steps':[" DRAW("'g'", "a") "],'parameters':{'repeat':10}}", "{'outputs':[{'name':'a'}]}");
    expect_tensor("g", "[0,12]");
}

TEST(a_stored_program_draws_from_its_own_generator_or_the_callers) {
    put_generator();
    expect("PUT /v2/models/own", "{'steps':[" DRAW("'g'", "y") "]}");
    expect("PUT /v2/models/lent", "{'inputs':[{'name':'r','datatype':'INT64','shape':[2]}],'steps':[" DRAW("'r'", "y") "]}");
    expect(INFER("own"), "{}", "{'outputs':[{'data':" FIRST_DRAW "}]}");
    expect(INFER("lent"), "{'inputs':{'r':'g'}}");
    expect_tensor("g", "[0,2]");
    expect(INFER("lent"), "{'inputs':{'r':[0,0]}}", "400 bad_program: resident");
}

TEST(a_run_that_fails_draws_nothing) {
    static const char *const cases[][2] = {
        {"'steps':[" DRAW("[0,0]", "y") "]", "bad_program: must name a resident tensor"},
        {"'steps':[" UNARY("detach", "g", "d") "," DRAW("'d'", "y") "]", "bad_program: must name a resident tensor"},
        {"'inputs':{'r':[0,0]},'steps':[" DRAW("'r'", "y") "]", "bad_program: must be a resident tensor"},
        {"'inputs':{'r':'g'},'steps':[" DRAW("'r'", "a") "," DRAW("'g'", "b") "]", "bad_program: under another name"},
        {"'steps':[" DRAW("'g'", "y") "],'parameters':{'store.y':'g'}", "bad_program: is also stored"},
        {"'steps':[" DRAW("'three'", "y") "]", "shape_mismatch: INT64 [2]"},
        {"'steps':[" OP("categorical", "'logits':[[0,0],[0,NaN]],'generator':'g'", "") "]", "bad_data: row 1"},
        {"'steps':[" OP("categorical", "'logits':[[-Infinity]],'generator':'g'", "") "]", "bad_data: row 0"},
        {"'steps':[" OP_WITH("randint", "'generator':'g'", "", "'high':0") "]", "bad_parameter: must be below"},
        {"'steps':[" OP_WITH("uniform", "'generator':'g'", "", "'shape':[-1]") "]", "bad_parameter: no -1"},
    };
    put_generator();
    expect("PUT /v2/tensors/three?datatype=INT64", "[0,0,0]");
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect(RUN, format("{%s}", cases[i][0]), format("400 %s", cases[i][1]));
    expect_tensor("g", "[0,0]");
}

TEST(a_crash_keeps_the_draws_and_the_counter) {
    char options[128];
    snprintf(options, sizeof options, "--state-dir %s", scratch_folder);
    api_start(options);
    put_generator();
    expect(RUN, "{'steps':[" DRAW("'g'", "y") "],'parameters':{'store.y':'drawn'}}");
    expect(INFER("normal"), "{'inputs':{'generator':'g'}}");
    api_end(SIGKILL);
    api_start(options);
    expect_tensor("drawn", FIRST_DRAW);
    expect_tensor("g", "[0,2]");
}
// clang-format on

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(a_call_advances_a_resident_generator_and_leaves_numbers_alone),
        api_test(each_step_of_each_run_draws_afresh),
        api_test(a_stored_program_draws_from_its_own_generator_or_the_callers),
        api_test(a_run_that_fails_draws_nothing),
        api_test_alone(a_crash_keeps_the_draws_and_the_counter),
    };
    return run_api_tests(tests);
}
