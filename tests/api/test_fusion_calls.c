// Fused programs as a client meets them.
#include "tests/api/api.h"
#include "tests/api/steps.h"

#include <signal.h>

// mean((w - 3) ** 2)
#define CLOSE_IN                                                                                   \
    OP("sub", "'a':'w','b':3", "'y':'d'")                                                          \
    "," OP("pow", "'a':'d','b':2", "'y':'s'") "," OP("mean", "'x':'s'", "'y':'loss'")

static size_t kernel_count(const char *first_steps) {
    const Reply *reply = expect(RUN, "{'steps':[" CLOSE_IN "],'parameters':{'profile':true}}",
                                "{'outputs':[{'data':[16.0]}]}");
    const json_t *text = json_object_get(json_object_get(reply->json, "parameters"), "profile");
    assert_non_null(strstr(json_string_value(text), first_steps));
    json_t *profile = json_loads(json_string_value(text), 0, NULL);
    const size_t count = json_array_size(json_object_get(profile, "kernels"));
    json_decref(profile);
    return count;
}

TEST(a_large_formula_is_one_kernel_that_names_its_steps) {
    expect("GET /v2", .expected = "{'fusion':'on'}");
    expect("PUT /v2/tensors/w?shape=1024&fill=7");
    assert_int_equal(kernel_count("[\"step 0 (sub)\",\"step 1 (pow)\",\"step 2 (mean)\"]"), 1);
    expect("PUT /v2/tensors/w?shape=1023&fill=7");
    assert_int_equal(kernel_count("[\"step 0 (sub)\"]"), 3);
}

TEST(a_bad_literal_is_refused_even_where_nothing_reads_it) {
    expect("PUT /v2/tensors/w?shape=1024&fill=7");
    expect(RUN,
           "{'outputs':['loss'],'steps':[" CLOSE_IN
           "," OP("neg", "'x':{'datatype':'INT8','shape':[],'data':[300]}", "'y':'dead'") "]}",
           "400 bad_data: step 3");
}

static void start(const char *fusion) {
    char options[256];
    snprintf(options, sizeof options, "--state-dir %s/state --kernel-cache %s/kernels --fusion %s",
             scratch_folder, scratch_folder, fusion);
    api_start(options);
}

TEST(fused_steps_are_replayed_after_a_crash_and_the_option_turns_them_off) {
    start("always");
    expect("PUT /v2/tensors/w?shape=2&fill=19");
    expect("PUT /v2/optimizers/opt", "{'params':['w'],'algorithm':'sgd','lr':0.5}");
    expect(RUN, "{'steps':[" CLOSE_IN "," MINIMIZE("loss") "],'parameters':{'repeat':2}}");
    api_end(SIGKILL);
    start("always");
    expect_tensor("w", "[7.0,7.0]");
    assert_int_equal(kernel_count("step 2 (mean)"), 1);
    start("off");
    expect("GET /v2", .expected = "{'fusion':'off'}");
    expect("DELETE /v2/optimizers/opt");
    expect("PUT /v2/tensors/w?shape=4096&fill=7");
    assert_int_equal(kernel_count("[\"step 0 (sub)\"]"), 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(a_large_formula_is_one_kernel_that_names_its_steps),
        api_test(a_bad_literal_is_refused_even_where_nothing_reads_it),
        api_test_alone(fused_steps_are_replayed_after_a_crash_and_the_option_turns_them_off),
    };
    return run_api_tests(tests);
}
