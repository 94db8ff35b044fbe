// Under `minimize` a gradient is right or refused. tests/interop/test_autograd.py has the random
// programs; these run without PyTorch.
#include "tests/api/api.h"
#include "tests/api/steps.h"

// clang-format off
#define PROGRAM(steps) "{'steps':[" steps "," MINIMIZE("loss") "]}"
#define ROLLOUT "'log_probs':[0],'old_log_probs':[0],'advantages':[0],'old_probs':[[0.5,0.5]]"
#define GAE(values, terminated) \
    OP("gae", "'rewards':[[1]],'next_values':[[1]],'values':" values ",'terminated':" terminated, "'returns':'a'")

// After one step, w has lost its gradient.
static void train(const char *start) {
    put_tensor("w", start);
    expect("PUT /v2/optimizers/opt", "{'params':['w'],'algorithm':'sgd','lr':1}");
}

TEST(a_soft_target_has_a_gradient) {
    train("[2,0,-1]");
    expect(RUN, PROGRAM(UNARY("softmax", "w", "p") ","
                        OP("cross_entropy", "'y_pred':'w','y_true':'p'", "'loss':'loss'")));
    expect_tensor("w", "[2.2990582,-0.1879173,-1.1111410]");
}

TEST(a_masked_target_passes_on_the_limit_of_its_gradient) {
    static const char *const cases[][2] = {
        {UNARY("softmax", "z", "p") "," OP("cross_entropy", "'y_pred':'z','y_true':'p'", "'loss':'loss'"),
         "[0.3824982,0,1.1175019]"},
        {UNARY("softmax", "z", "p") "," UNARY("log_softmax", "z", "l") ","
         OP("kl_div", "'y_pred':'l','y_true':'p'", "'loss':'loss'"), "[0.5,0,1]"},
        {UNARY("sigmoid", "z", "p") "," OP("binary_cross_entropy_with_logits", "'y_pred':'z','y_true':'p'", "'loss':'loss'"),
         "[0.5391673,0,1.0655373]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        train("[0.5,0,1]");
        expect(RUN, format(PROGRAM(OP("add", "'a':'w','b':[0,-Infinity,0]", "'y':'z'") ",%s"), cases[i][0]));
        expect_tensor("w", cases[i][1]);
        expect("DELETE /v2/optimizers/opt");
    }
}

TEST(a_target_that_underflows_passes_on_the_limit_of_its_gradient) {
    train("[1,-120,0]");
    expect(RUN, PROGRAM(UNARY("softmax", "w", "p") ","
                        OP("kl_div", "'y_pred':[-1,-1,-1.3],'y_true':'p'", "'loss':'loss'")));
    expect_tensor("w", "[0.9541239,-120,0.0458761]");
}

// The true gradient is [0.5, -0.5], and no limit can be told from a probability of 0.
TEST(a_pole_behind_a_softmax_is_refused_and_not_dropped) {
    train("[[120,0]]");
    expect(RUN, PROGRAM(UNARY("softmax", "w", "p") ","
                        OP("trpo_loss", ROLLOUT ",'new_probs':'p'", "'kl':'loss'")), "422");
}

TEST(a_detached_target_has_none) {
    train("[3]");
    expect(RUN, PROGRAM(UNARY("detach", "w", "t") "," BINARY("add", "w", "w", "y") ","
                        OP("mse_loss", "'y_pred':'y','y_true':'t'", "'loss':'loss'")));
    expect_tensor("w", "[-9]");
}

TEST(a_target_alone_can_be_trained) {
    train("[3,1]");
    expect(RUN, PROGRAM(OP("mse_loss", "'y_pred':[1,2],'y_true':'w'", "'loss':'loss'")));
    expect_tensor("w", "[1,2]");
}

TEST(the_loss_of_a_grad_step_has_a_gradient) {
    train("[1]");
    expect(RUN, PROGRAM(OP("mse_loss_grad", "'y_pred':'w','y_true':[5]", "'loss':'a'") ","
                        OP("mse_loss", "'y_pred':'w','y_true':[0]", "'loss':'b'") ","
                        BINARY("add", "a", "b", "loss")));
    expect_tensor("w", "[7]");
    expect(RUN, PROGRAM(OP("mse_loss_grad", "'y_pred':'w','y_true':[5]", "'loss':'loss','grad_y_pred':'slope'")),
           "{'outputs':[{'data':[4]},{'data':[4]}]}");
    expect_tensor("w", "[3]");
}

TEST(an_output_that_is_not_renamed_has_the_name_of_its_port) {
    train("[1]");
    expect(RUN, PROGRAM(OP("mse_loss", "'y_pred':'w','y_true':[0]", "'loss':'loss'") ","
                        OP("mse_loss_grad", "'y_pred':'w','y_true':[5]", "'grad_y_pred':'g'")),
           "{'outputs':[{'name':'loss','data':[16]},{'name':'g','data':[-8]}]}");
    expect_tensor("w", "[9]");
    expect(RUN, "{'steps':[" OP("mse_loss_grad", "'y_pred':'w','y_true':[5]", "'loss':'l'") "]}",
           "{'outputs':[{'name':'l'}]}");
    expect(RUN, "{'outputs':['grad_y_pred'],'steps':[" OP("mse_loss_grad", "'y_pred':'w','y_true':[5]", "'loss':'l'") "]}",
           "{'outputs':[{'data':[8]}]}");
    expect(RUN, "{'steps':[" OP("mse_loss_grad", "'y_pred':'w','y_true':[5]", "'grad_y_pred':'loss'") "]}",
           "{'outputs':[{'name':'loss','data':[8]}]}");
}

TEST(a_gradient_that_meets_no_rule_is_refused) {
    static const char *const cases[][2] = {
        {OP("mse_loss_grad", "'y_pred':'w','y_true':[5]", "'grad_y_pred':'a'"), "(mse_loss_grad): input 'y_pred'"},
        {OP("relu_grad", "'x':[1],'grad_y':'w'", "'grad_x':'a'"), "(relu_grad): input 'grad_y'"},
        {OP("binary_cross_entropy", "'y_pred':[0.5],'y_true':[1],'weight':'w'", "'loss':'a'"), "(binary_cross_entropy): input 'weight'"},
        {OP("nll_loss", "'y_pred':[-1],'y_true':0,'weight':'w'", "'loss':'a'"), "(nll_loss): input 'weight'"},
        {OP("adam_step", "'params':[1],'grad':'w','m':[0],'v':[0]", "'new_m':'a'"), "(adam_step): input 'grad'"},
        {OP("quantile_boundaries", "'x':'w'", "'boundaries':'a'"), "(quantile_boundaries): input 'x'"},
        {GAE("'table'", "[[0]]"), "(gae): input 'values'"},
    };
    train("[1]");
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect(RUN, format(PROGRAM(OP_WITH("reshape", "'x':'w'", "'y':'table'", "'shape':[1,1]") ",%s,"
                                   UNARY("mean", "a", "b") "," UNARY("mean", "w", "c") ","
                                   BINARY("add", "b", "c", "loss")), cases[i][0]),
               format("400 bad_program: step 1 %s is being trained", cases[i][1]));
}

TEST(a_step_that_no_gradient_reaches_needs_no_rule) {
    train("[[3]]");
    expect(RUN, PROGRAM(GAE("'w'", "[[1]]") "," UNARY("detach", "a", "t") ","
                        OP("mse_loss", "'y_pred':'w','y_true':'t'", "'loss':'loss'")));
    expect_tensor("w", "[-1]");
}

TEST(the_kl_penalty_brings_a_faded_action_back) {
    train("[[19,0]]");
    expect(RUN, PROGRAM(UNARY("softmax", "w", "p") ","
                        OP("trpo_loss", ROLLOUT ",'new_probs':'p'", "'kl':'loss'")),
           "{'outputs':[{'data':[8.806853]}]}");
    expect_tensor("w", "[18.5,0.5]");
}

TEST(an_infinite_kl_with_no_weight_counts_for_nothing) {
    expect(INFER("trpo_loss_grad"),
           "{'inputs':{" ROLLOUT ",'new_probs':[[1,0]]},'parameters':{'max_kl':0},'outputs':['loss','grad_new_probs']}",
           "{'outputs':[{'data':[0]},{'data':[0,0]}]}");
}
// clang-format on

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(a_soft_target_has_a_gradient),
        api_test(a_masked_target_passes_on_the_limit_of_its_gradient),
        api_test(a_target_that_underflows_passes_on_the_limit_of_its_gradient),
        api_test(a_pole_behind_a_softmax_is_refused_and_not_dropped),
        api_test(a_detached_target_has_none),
        api_test(a_target_alone_can_be_trained),
        api_test(the_loss_of_a_grad_step_has_a_gradient),
        api_test(an_output_that_is_not_renamed_has_the_name_of_its_port),
        api_test(a_gradient_that_meets_no_rule_is_refused),
        api_test(a_step_that_no_gradient_reaches_needs_no_rule),
        api_test(the_kl_penalty_brings_a_faded_action_back),
        api_test(an_infinite_kl_with_no_weight_counts_for_nothing),
    };
    return run_api_tests(tests);
}
