// Programs with more than one `minimize`. tests/interop has them beside PyTorch.
#include "tests/api/api.h"
#include "tests/api/steps.h"

#include <stdio.h>

#define STEP(loss, parameters) OP_WITH("minimize", "'loss':'" loss "'", "", parameters)
// One player minimizes p·x·y by x, and the other minimizes -q·x·y by y.
#define LOSSES                                                                                     \
    BINARY("mul", "x", "y", "xy")                                                                  \
    "," BINARY("mul", "xy", "p", "first") "," UNARY("neg", "xy", "-xy") "," BINARY("mul", "-xy",   \
                                                                                   "q", "second")
#define BOTH STEP("first", "'optimizer':'a'") "," STEP("second", "'optimizer':'b'")
#define GAME(p, q, parameters)                                                                     \
    "{'inputs':{'p':" p ",'q':" q "},'steps':[" LOSSES "," BOTH "],'parameters':{" parameters "}}"
#define ENDING(steps) "{'inputs':{'p':1,'q':1},'steps':[" LOSSES "," steps "]}"
#define INFINITE "['Infinity']"
#define PLAYER(param, more) "{'params':['" param "'],'algorithm':'sgd'," more "}"

static void create_players(const char *a, const char *b) {
    put_tensor("x", "[1.0]");
    put_tensor("y", "[2.0]");
    expect("PUT /v2/optimizers/a", a ? a : PLAYER("x", "'lr':0.25"));
    expect("PUT /v2/optimizers/b", b ? b : PLAYER("y", "'lr':0.5"));
}

static void expect_position(const char *x, const char *y) {
    expect_tensor("x", x);
    expect_tensor("y", y);
}

TEST(all_see_the_values_from_before_any_update) {
    create_players(NULL, NULL);
    expect(RUN, GAME("1", "1", ""),
           "{'parameters':{'step.a':1,'applied.a':true,'step.b':1,'applied.b':true},"
           "'outputs':[{'name':'first','data':[2]},{'name':'second','data':[-2]}]}");
    expect_position("[0.5]", "[2.5]");
    expect("GET /v2/optimizers/b", NULL, "{'step':1,'losses':[[1,-2]]}");
    expect(RUN, GAME("1", "1", "'repeat':2,'lr':1,'expected_step':1"),
           "{'parameters':{'step.a':3,'step.b':3}}");
    expect_position("[-5]", "[1]");
}

TEST(steps_may_stand_between_them_and_reuse_a_name) {
    create_players(NULL, NULL);
    expect(
        RUN,
        "{'steps':[" BINARY("mul", "x", "y", "loss") "," STEP("loss", "'optimizer':'a'") "," UNARY(
            "neg", "loss", "loss") "," STEP("loss", "'optimizer':'b','lr':1") "]}",
        "{'outputs':[{'name':'loss','data':[-2]}]}");
    expect_position("[0.5]", "[3]");
}

TEST(they_may_share_a_loss_and_have_any_names) {
    create_players(NULL, NULL);
    expect("DELETE /v2/optimizers/b");
    expect("PUT /v2/optimizers/%22b", PLAYER("y", "'lr':0.5,'max_grad_norm':8"));
    expect(RUN, ENDING(STEP("first", "'optimizer':'a'") "," STEP("first", "'optimizer':'\\'b'")),
           "{'parameters':{'step.a':1,'grad_norm.\\'b':1}}");
    expect_position("[0.5]", "[1.5]");
}

// Each way of stepping, before and after each other one. A refusal is checked to change nothing.
TEST(a_bad_gradient_of_either_moves_neither) {
    static const char *const ways[] = {
        "'accumulate':1,'max_grad_norm':0", "'accumulate':1,'max_grad_norm':100",
        "'accumulate':2,'max_grad_norm':0", "'accumulate':3,'max_grad_norm':0"};
    create_players(NULL, NULL);
    for (size_t i = 0; i < COUNT_OF(ways) * COUNT_OF(ways); i++) {
        char a[64];
        char b[64];
        snprintf(a, sizeof a, "{%s}", ways[i / COUNT_OF(ways)]);
        snprintf(b, sizeof b, "{%s}", ways[i % COUNT_OF(ways)]);
        put_tensor("x", "[1.0]");
        put_tensor("y", "[2.0]");
        expect("PATCH /v2/optimizers/a", a);
        expect("PATCH /v2/optimizers/b", b);
        expect(RUN, GAME("1", "1", "'lr':0"));
        expect(RUN, GAME(INFINITE, "1", ""),
               "422 bad_gradient: step 4 (minimize): the gradient of \"x\"");
        expect(RUN, GAME("1", INFINITE, ""),
               "422 bad_gradient: step 5 (minimize): the gradient of \"y\"");
        // The refused gradients are in no round's sums.
        expect(RUN, GAME("1", "1", ""));
        expect("POST /v2/optimizers/a/flush", "{}");
        expect("POST /v2/optimizers/b/flush", "{}");
        expect_position("[0.5]", "[2.5]");
    }
}

TEST(each_keeps_its_own_round) {
    create_players(NULL, PLAYER("y", "'lr':0.5,'accumulate':2"));
    expect(RUN, GAME("1", "1", ""),
           "{'parameters':{'step.a':1,'step.b':0,'applied.b':false,'pending.b':1}}");
    expect_position("[0.5]", "[2]");
    expect(RUN, GAME("1", "1", "'expected_step':1"), "409 step_mismatch: step 5 (minimize)");
    expect(RUN, GAME("1", "1", ""), "{'parameters':{'step.a':2,'step.b':1,'applied.b':true}}");
    expect_position("[0]", "[2.375]");
}

TEST(what_cannot_be_meant_is_refused) {
    create_players(NULL, NULL);
    expect(RUN, ENDING(STEP("first", "'optimizer':'a'") "," STEP("second", "'optimizer':'a'")),
           "400 bad_program: step 5 (minimize): step 4 (minimize) already steps optimizer \"a\"");
    expect(RUN, ENDING(STEP("first", "'optimizer':'a'") "," STEP("second", "'optimizer':'c'")),
           "404 not_found: step 5 (minimize)");
    expect(RUN, ENDING(STEP("first", "'optimizer':'a'") "," STEP("x", "'optimizer':'b'")),
           "400 bad_program: step 5 (minimize): the loss \"x\" reaches none of the parameters");
    expect(RUN, ENDING(STEP("x", "'optimizer':'a'") "," STEP("x", "'optimizer':'b'")),
           "400 bad_program: step 5 (minimize): the loss \"x\" reaches none of the parameters");
    expect(RUN, ENDING(BOTH "," UNARY("neg", "x", "z")),
           "400 bad_program: step 5 (minimize): it must be the last");
    expect(RUN,
           ENDING(STEP("first", "'optimizer':'a','repeat':2") "," STEP(
               "second", "'optimizer':'b','repeat':3")),
           "400 bad_parameter: repeat");
    expect(RUN, GAME("1", "1", "'optimizer':'a'"), "400 bad_parameter: names its own");
    expect(RUN, GAME("1", "1", "'store.xy':'y'"), "400 bad_program: stored and trained");
}

TEST(a_plan_follows_a_tensor_to_another_optimizer) {
    create_players(NULL, NULL);
    expect(RUN, GAME("1", "1", "'lr':0"));
    expect("DELETE /v2/optimizers/a");
    expect("PATCH /v2/optimizers/b", "{'params':['x']}");
    expect("PUT /v2/optimizers/a", PLAYER("y", "'lr':0.25"));
    expect(RUN, GAME("1", "1", ""));
    expect_position("[2]", "[1.75]");
}

TEST(a_stored_program_steps_both) {
    create_players(NULL, NULL);
    expect("PUT /v2/models/game",
           "{'inputs':[{'name':'p','datatype':'FP32','shape':[]},"
           "{'name':'q','datatype':'FP32','shape':[]}],'steps':[" LOSSES "," BOTH "]}");
    expect(INFER("game"), "{'inputs':{'p':1,'q':1}}", "{'parameters':{'step.a':1,'step.b':1}}");
    expect_position("[0.5]", "[2.5]");
    expect("DELETE /v2/optimizers/b");
    expect(INFER("game"), "{'inputs':{'p':1,'q':1}}", "404 not_found: step 5 (minimize)");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(all_see_the_values_from_before_any_update),
        api_test(steps_may_stand_between_them_and_reuse_a_name),
        api_test(they_may_share_a_loss_and_have_any_names),
        api_test(a_bad_gradient_of_either_moves_neither),
        api_test(each_keeps_its_own_round),
        api_test(what_cannot_be_meant_is_refused),
        api_test(a_plan_follows_a_tensor_to_another_optimizer),
        api_test(a_stored_program_steps_both),
    };
    return run_api_tests(tests);
}
