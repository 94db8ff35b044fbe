// Adam's first step, and each later one with the same gradient, moves a value by lr.
#include "tests/api/api.h"

#define OPT "/v2/optimizers/opt"
#define STEP "POST " OPT "/step"

static void create(const char *settings) {
    put_tensor("w", "[1,-2]");
    put_tensor("b", "[0]");
    expect("PUT " OPT, settings);
}

static void step_with(const char *parameters) {
    expect(STEP, format("{'inputs':{'w':[1,-1],'b':[2]},'parameters':{%s}}", parameters));
}

TEST(create_read_list_delete) {
    create("{'params':['w','b']}");
    expect("GET " OPT, NULL,
           "{'algorithm':'adam','params':['w','b'],'lr':0.001,'betas':[0.9,0.999],"
           "'weight_decay':0,'check_finite':true,'step':0}");
    expect("GET /v2/optimizers", NULL, "{'optimizers':[{'name':'opt'}]}");
    expect("DELETE " OPT);
    expect("GET " OPT, NULL, "404 not_found: opt");
    expect(STEP, "{'inputs':{'w':[1,1]}}", "404 not_found: opt");
    expect_tensor("w", "[1,-2]");
    expect("DELETE /v2/tensors/w");
}

TEST(a_step_returns_the_parameters_that_are_asked_for) {
    create("{'params':['w','b'],'lr':0.1}");
    expect(STEP, "{'inputs':{'w':[0.5,-1]}}",
           "{'outputs':[],'parameters':{'step':1,'applied':true}}");
    expect(STEP, "{'inputs':{'w':[0.5,-1]},'outputs':['b','w']}",
           "{'outputs':[{'name':'b','data':[0]},{'name':'w','data':[0.8,-1.8]}]}");
}

TEST(each_parameter_counts_its_own_steps) {
    create("{'params':['w','b'],'lr':0.1}");
    expect(STEP, "{'inputs':{'w':[1,1]}}");
    expect(STEP, "{'inputs':{'b':[3]}}", "{'parameters':{'step':2}}");
    expect_tensor("w", "[0.9,-2.1]");
    expect_tensor("b", "[-0.1]");
}

TEST(a_gradient_comes_in_any_form_and_float_type) {
    create("{'params':['w'],'algorithm':'sgd','lr':1}");
    put_tensor("g", "[1,-1]");
    expect(STEP, "{'inputs':{'w':'g'}}");
    expect(STEP, "{'parameters':{'input.w':'g'}}");
    expect(STEP, "{'inputs':[{'name':'w','datatype':'FP16','shape':[2],'data':[1,-1]}]}");
    expect(STEP, "{'inputs':{'w':{'datatype':'FP64','data':[1,-1]}}}");
    expect_tensor("w", "[-3,2]");
    expect(STEP, "{'inputs':{'w':'w'}}");
    expect_tensor("w", "[0,0]");
}

TEST(repeating_the_definition_keeps_the_state) {
    create("{'params':['w','b'],'lr':0.1}");
    step_with("");
    expect("PATCH " OPT, "{'lr':0.5}");
    expect("PUT " OPT, "{'lr':0.1,'params':['w','b']}");
    expect("GET " OPT, NULL, "{'step':1,'lr':0.5}");
    expect("PUT " OPT, "{'params':['w','b'],'lr':0.2}", "409 conflict");
    expect("PUT /v2/optimizers/other", "{'params':['w']}", "409 conflict: 'w'");
}

TEST(a_parameter_that_stays_keeps_its_moments) {
    create("{'params':['w'],'lr':0.1}");
    expect(STEP, "{'inputs':{'w':[0.5,-1]}}");
    expect("PATCH " OPT, "{'params':['b','w']}");
    expect(STEP, "{'inputs':{'w':[0.01,2],'b':[5]}}");
    expect(STEP, "{'inputs':{'w':[-0.25,0]}}");
    expect_tensor("w", "[0.812765858,-1.964910262]");
    expect_tensor("b", "[-0.1]");
    expect("PATCH " OPT, "{'params':['b']}");
    expect("DELETE /v2/tensors/w");
}

TEST(reset_forgets_moments_and_counts) {
    create("{'params':['w'],'lr':0.1}");
    expect(STEP, "{'inputs':{'w':[5,5]}}");
    expect("POST " OPT "/reset");
    expect("GET " OPT, NULL, "{'step':0}");
    expect(STEP, "{'inputs':{'w':[-1,-1]}}", "{'parameters':{'step':1}}");
    expect_tensor("w", "[1,-2]");
}

TEST(expected_step_makes_a_resend_harmless) {
    const char *request = "{'inputs':{'w':[1,1]},'parameters':{'expected_step':0}}";
    create("{'params':['w']}");
    expect(STEP, request);
    expect(STEP, request, "409 step_mismatch");
}

TEST(an_unusable_gradient_moves_nothing) {
    create("{'params':['w','b'],'lr':0.1}");
    const char *values[] = {"NaN", "-Infinity", "1e30"};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        expect(STEP, format("{'inputs':{'w':[9,9],'b':[%s]}}", values[i]), "422 bad_gradient: 'b'");
    step_with("");
    expect_tensor("w", "[0.9,-1.9]");
    expect("PATCH " OPT, "{'check_finite':false}");
    expect(STEP, "{'inputs':{'b':[NaN]}}");
    expect_tensor("b", "['NaN']");
}

TEST(a_parameter_may_be_overwritten_but_not_reshaped_or_deleted) {
    create("{'params':['w'],'lr':0.1}");
    put_tensor("w", "[5,5]");
    expect(INFER("relu"), "{'inputs':{'x':[3,4]},'parameters':{'store.y':'w'}}");
    expect(STEP, "{'inputs':{'w':[1,1]}}");
    expect_tensor("w", "[2.9,3.9]");
    expect("PUT /v2/tensors/w", "[[1,2]]", "409 conflict: 'w'");
    expect("PUT /v2/tensors/w?datatype=FP64", "[1,2]", "409 conflict: 'w'");
    expect(INFER("relu"), "{'inputs':{'x':[3]},'parameters':{'store.y':'w'}}", "409 conflict");
    expect("DELETE /v2/tensors/w", NULL, "409 conflict: 'w'");
}

TEST(overwriting_a_half_parameter_reloads_its_master_copy) {
    expect("PUT /v2/tensors/w?datatype=BF16", "[1,1]");
    expect("PUT " OPT, "{'params':['w'],'algorithm':'sgd','lr':0.0015}");
    expect(STEP, "{'inputs':{'w':[1,1]}}");
    expect("PUT /v2/tensors/w?datatype=BF16", "[1,8]");
    expect(STEP, "{'inputs':{'w':[1,1]}}");
    expect_tensor("w", "[0.99609375,8]");
}

TEST(groups_have_their_own_settings_and_one_norm) {
    create("{'algorithm':'sgd','lr':1,'max_grad_norm':1,"
           "'groups':[{'params':['w']},{'params':['b'],'lr':0.5}]}");
    expect(STEP, "{'inputs':{'w':[3,0],'b':[4]}}", "{'parameters':{'grad_norm':5}}");
    expect_tensor("w", "[0.4,-2]");
    expect_tensor("b", "[-0.4]");
}

TEST(a_steps_parameters_last_for_that_step) {
    create("{'algorithm':'sgd','lr':1,'groups':[{'params':['w']},{'params':['b']}]}");
    step_with("'lr':0.5");
    step_with("'lr.1':0");
    step_with("'grad_scale':4");
    step_with("");
    expect_tensor("w", "[-1.75,0.75]");
    expect_tensor("b", "[-3.5]");
    step_with("'weight_decay':1");
    expect_tensor("w", "[-1,1]");
    step_with("'lr':-0.5");
    expect_tensor("w", "[-0.5,0.5]");
}

TEST(adamw_decays_by_default) {
    create("{'params':['w'],'algorithm':'adamw','lr':0.5}");
    expect(STEP, "{'inputs':{'w':[0,0]}}");
    expect_tensor("w", "[0.995,-1.99]");
}

TEST(each_group_chooses_its_kind_of_decay) {
    create("{'lr':0.1,'weight_decay':0.5,'groups':[{'params':['w'],'decoupled_weight_decay':true},"
           "{'params':['b']}]}");
    put_tensor("b", "[1]");
    expect("GET " OPT, NULL, "{'groups':[{'decoupled_weight_decay':true},{}]}");
    expect(STEP, "{'inputs':{'w':[-0.1,0],'b':[-0.1]}}");
    expect_tensor("w", "[1.05,-1.9]");
    expect_tensor("b", "[0.9]");
    expect("PUT /v2/optimizers/other",
           "{'params':['w'],'algorithm':'sgd','decoupled_weight_decay':true}",
           "400: decoupled_weight_decay");
}

static void send_state(const char *line, const Text *file, const char *expected) {
    expect(line, .bytes = file->data, file->size, .expected = expected);
}

TEST(one_parameters_state_is_read_and_written) {
    create("{'params':['w','b'],'lr':0.1}");
    step_with("");
    Text of_w = {0};
    const Text *body = &expect("GET " OPT "/state?param=w")->body;
    text_append(&of_w, body->data, body->size);
    assert_non_null(memmem(of_w.data, of_w.size, "w.exp_avg_sq", 12));
    assert_null(memmem(of_w.data, of_w.size, "b.step", 6));
    expect("GET " OPT "/state?param=absent", NULL, "404 not_found: absent");

    expect(STEP, "{'inputs':{'w':[-9,9],'b':[2]}}");
    send_state("PATCH " OPT "/state", &of_w, "{'step':2}");
    put_tensor("w", "[0,0]");
    put_tensor("b", "[0]");
    expect(STEP, "{'inputs':{'w':[1,-1],'b':[0]}}");
    expect_tensor("w", "[-0.1,0.1]");
    expect_tensor("b", "[-0.07730029]");
    expect("PATCH " OPT, "{'params':['b']}");
    send_state("PATCH " OPT "/state", &of_w, "400 bad_data: w.step");
    text_free(&of_w);
}

static void patch_count(int64_t count, const char *expected) {
    const char header[] = "{\"w.step\":{\"dtype\":\"I64\",\"shape\":[],\"data_offsets\":[0,8]}}";
    Text file = {0};
    text_append(&file, &(uint64_t){strlen(header)}, sizeof(uint64_t));
    text_append_string(&file, header);
    text_append(&file, &count, sizeof count);
    send_state("PATCH " OPT "/state", &file, expected);
    text_free(&file);
}

TEST(a_count_of_zero_starts_one_parameter_again) {
    create("{'params':['w','b'],'lr':0.1}");
    step_with("");
    patch_count(3, "400: needs step, exp_avg and");
    patch_count(0, "{'step':1}");
    expect(STEP, "{'inputs':{'w':[-1,1],'b':[0]}}");
    expect_tensor("w", "[1,-2]");
    expect_tensor("b", "[-0.16700582]");
}

TEST(nesterov_looks_ahead) {
    create("{'params':['w','b'],'algorithm':'sgd','lr':1,'momentum':0.5,'nesterov':true}");
    step_with("");
    step_with("");
    expect_tensor("b", "[-6.5]");
}

TEST(bad_definitions_are_refused) {
    static const char *const definitions[][2] = {
        {"{}", "400: params"},
        {"{'params':'w'}", "400: params"},
        {"{'params':['w','w']}", "400: 'w'"},
        {"{'params':['w','absent']}", "404 not_found: absent"},
        {"{'params':['counts']}", "400 bad_datatype: counts"},
        {"{'params':['w'],'learning_rate':1}", "400 bad_parameter: lr"},
        {"{'params':['w'],'algorithm':'lion'}", "400 bad_parameter: adamw"},
        {"{'params':['w'],'lr':-1}", "400: lr"},
        {"{'params':['w'],'lr':NaN}", "400: lr"},
        {"{'params':['w'],'betas':[0.9,1]}", "400: beta"},
        {"{'params':['w'],'betas':[0.9]}", "400: betas"},
        {"{'params':['w'],'algorithm':'sgd','nesterov':true}", "400: momentum"},
        {"{'params':['w'],'groups':[{'params':['w']}]}", "400: groups"},
        {"{'groups':[{'params':['w']},{'params':['w']}]}", "400: 'w'"},
    };
    put_tensor("w", "[1]");
    expect("PUT /v2/tensors/counts?datatype=INT32", "[1]");
    for (size_t i = 0; i < COUNT_OF(definitions); i++)
        expect("PUT " OPT, definitions[i][0], definitions[i][1]);
    expect("DELETE /v2/tensors/w");
}

TEST(bad_steps_and_changes_are_refused) {
    create("{'params':['w','b']}");
    expect(STEP, "{'inputs':{'w':[1,1],'b':[1,1]}}", "400 shape_mismatch: 'b'");
    expect(STEP, "{'inputs':{'w':[1,1],'c':[1]}}", "400: 'c'");
    expect(STEP, "{'inputs':{'b':{'datatype':'INT32','data':[1]}}}", "400 bad_datatype: 'b'");
    expect(STEP, "{'inputs':{'b':[1]},'outputs':['c']}", "400: 'c'");
    expect(STEP, "{'inputs':{'b':[1]},'parameters':{'rate':1}}", "400 bad_parameter: grad_scale");
    expect(STEP, "{'inputs':{'b':[1]},'parameters':{'lr.1':1}}", "400: lr.1");
    expect(STEP, "{'inputs':{'b':[1]},'parameters':{'grad_scale':0}}", "400: grad_scale");
    expect("PATCH " OPT, "{'lr':0.5,'params':['absent']}", "404 not_found: absent");
    expect("PATCH " OPT, "{'lr':0.5,'eps':-1}", "400: eps");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(create_read_list_delete),
        api_test(a_step_returns_the_parameters_that_are_asked_for),
        api_test(each_parameter_counts_its_own_steps),
        api_test(a_gradient_comes_in_any_form_and_float_type),
        api_test(repeating_the_definition_keeps_the_state),
        api_test(a_parameter_that_stays_keeps_its_moments),
        api_test(reset_forgets_moments_and_counts),
        api_test(expected_step_makes_a_resend_harmless),
        api_test(an_unusable_gradient_moves_nothing),
        api_test(a_parameter_may_be_overwritten_but_not_reshaped_or_deleted),
        api_test(overwriting_a_half_parameter_reloads_its_master_copy),
        api_test(groups_have_their_own_settings_and_one_norm),
        api_test(a_steps_parameters_last_for_that_step),
        api_test(adamw_decays_by_default),
        api_test(each_group_chooses_its_kind_of_decay),
        api_test(one_parameters_state_is_read_and_written),
        api_test(a_count_of_zero_starts_one_parameter_again),
        api_test(nesterov_looks_ahead),
        api_test(bad_definitions_are_refused),
        api_test(bad_steps_and_changes_are_refused),
    };
    return run_api_tests(tests);
}
