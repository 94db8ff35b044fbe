// Several workers' gradients as one step. SGD with lr 1 subtracts their mean.
#include "tests/api/api.h"
#include "tests/api/wire.h"

#include <poll.h>
#include <unistd.h>

#define OPT "/v2/optimizers/opt"
#define STEP "POST " OPT "/step"
#define PENDING "{'parameters':{'applied':false}}"
#define APPLIED "{'parameters':{'applied':true}}"

static void create(int accumulate) {
    put_tensor("w", "[0,0]");
    put_tensor("b", "[0]");
    expect("PUT " OPT,
           format("{'params':['w','b'],'algorithm':'sgd','lr':1,'accumulate':%d}", accumulate));
}

TEST(the_mean_is_applied_under_the_last_parameters) {
    create(3);
    expect(STEP, "{'inputs':{'w':[1,2],'b':[3]},'parameters':{'lr':100}}", PENDING);
    expect(STEP, "{'inputs':{'w':[2,4]}}", PENDING);
    expect("GET " OPT, NULL, "{'step':0,'pending':2}");
    expect_tensor("w", "[0,0]");
    expect(STEP, "{'inputs':{'w':[3,6]},'parameters':{'lr':2}}", APPLIED);
    expect("GET " OPT, NULL, "{'step':1,'pending':0}");
    expect_tensor("w", "[-4,-8]");
    expect_tensor("b", "[-2]");
}

TEST(a_worker_counts_once_in_a_round) {
    const char *from_a = "{'inputs':{'b':[1]},'parameters':{'worker':'a'}}";
    create(2);
    expect(STEP, from_a, PENDING);
    expect(STEP, from_a, "409 already_applied");
    expect(STEP, "{'inputs':{'b':[3]},'parameters':{'worker':7}}", APPLIED);
    expect(STEP, from_a, PENDING);
    expect_tensor("b", "[-2]");
}

TEST(an_unusable_submission_does_not_spoil_the_round) {
    create(3);
    for (int i = 0; i < 3; i++) {
        expect(STEP, "{'inputs':{'w':[9,9],'b':[NaN]}}", "422 bad_gradient: 'b'");
        expect(STEP, "{'inputs':{'w':[1,1],'b':[1]}}", i < 2 ? PENDING : APPLIED);
    }
    expect_tensor("w", "[-1,-1]");
}

TEST(flush_applies_a_partial_round) {
    create(4);
    expect(STEP, "{'inputs':{'b':[1]}}");
    expect(STEP, "{'inputs':{'b':[2]}}");
    expect("POST " OPT "/flush", NULL, APPLIED);
    expect("POST " OPT "/flush", NULL, "{'parameters':{'step':1,'applied':false}}");
    expect_tensor("b", "[-1.5]");
}

TEST(flush_takes_the_last_submissions_parameters_as_defaults) {
    const char *scaled = "{'inputs':{'b':[1024]},'parameters':{'grad_scale':1024,'lr':0.5}}";
    create(4);
    expect(STEP, scaled);
    expect(STEP, "{'inputs':{'b':[NaN]},'parameters':{'lr':9}}", "422");
    expect("POST " OPT "/flush");
    expect_tensor("b", "[-0.5]");
    expect(STEP, scaled);
    expect("POST " OPT "/flush", "{'parameters':{'lr':2}}");
    expect_tensor("b", "[-2.5]");
    expect(STEP, scaled);
    expect(STEP, "{'inputs':{'b':[0]}}");
    expect("POST " OPT "/flush");
    expect_tensor("b", "[-3]");
}

TEST(a_round_blocks_changes_until_reset_drops_it) {
    create(2);
    expect(STEP, "{'inputs':{'b':[100]}}");
    expect("PATCH " OPT, "{'accumulate':3}", "409 conflict");
    expect("PATCH " OPT, "{'params':['b']}", "409 conflict");
    expect("PATCH " OPT, "{'groups':[{'params':['w']},{'params':['b']}]}", "409 conflict");
    expect("PATCH " OPT, "{'lr':2}");
    expect("POST " OPT "/reset");
    expect("PATCH " OPT, "{'accumulate':1}");
    expect("PATCH " OPT, "{'accumulate':0}", "400: accumulate");
    expect(STEP, "{'inputs':{'b':[1]}}", APPLIED);
    expect_tensor("b", "[-2]");
}

static void expect_woken(Request waker, int status) {
    const int socket = wire_request("GET " OPT "?wait_step=1&timeout=60", "");
    assert_int_equal(poll(&(struct pollfd){socket, POLLIN}, 1, 500), 0);
    expect_reply(&waker);
    assert_int_equal(wire_status(socket), status);
    close(socket);
}

TEST(wait_step_ends_with_a_step_a_reset_or_a_delete) {
    create(1);
    expect_woken((Request){STEP, "{'inputs':{'b':[1]}}"}, 200);
    expect("GET " OPT "?wait_step=1", NULL, "{'step':1}");
    expect("GET " OPT "?wait_step=2&timeout=0.05", NULL, "{'step':1}");
    expect("GET " OPT "?wait_step=next", NULL, "400: wait_step");
    expect("POST " OPT "/reset");
    expect_woken((Request){"POST " OPT "/reset"}, 409);
    expect_woken((Request){"DELETE " OPT}, 409);
}

TEST(optimizer_step_is_the_same_call) {
    create(1);
    expect(INFER("optimizer_step"),
           "{'inputs':{'b':[1]},'outputs':['b'],'parameters':{'optimizer':'opt','lr':3}}",
           "{'model_name':'optimizer_step','outputs':[{'data':[-3]}],'parameters':{'step':1}}");
    expect(INFER("optimizer_step"), "{'inputs':{'b':[1]}}", "400: optimizer");
    expect(INFER("optimizer_step"), "{'parameters':{'optimizer':'absent'}}", "404: absent");
    expect("GET /v2/models/optimizer_step/ready");
}

TEST(a_waiter_does_not_delay_stopping) {
    create(1);
    const int socket = wire_request("GET " OPT "?wait_step=1&timeout=600", "");
    assert_int_equal(poll(&(struct pollfd){socket, POLLIN}, 1, 200), 0);
    assert_int_equal(daemon_stop(&tensord), 0);
    close(socket);
}

TEST(each_submission_is_divided_by_its_own_grad_scale) {
    create(4);
    expect(STEP, "{'inputs':{'b':[1024]},'parameters':{'grad_scale':1024}}");
    expect(STEP, "{'inputs':{'b':[1024]},'parameters':{'grad_scale':512}}");
    expect(STEP, "{'inputs':{'b':[3]}}");
    expect(STEP, "{'inputs':{'b':[1]},'parameters':{'grad_scale':0.5}}", APPLIED);
    expect_tensor("b", "[-2]");
    expect(STEP, "{'inputs':{'b':[1]}}");
    expect(STEP, "{'inputs':{'b':[24]},'parameters':{'grad_scale':8}}");
    expect("POST " OPT "/flush");
    expect_tensor("b", "[-4]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(the_mean_is_applied_under_the_last_parameters),
        api_test(a_worker_counts_once_in_a_round),
        api_test(an_unusable_submission_does_not_spoil_the_round),
        api_test(flush_applies_a_partial_round),
        api_test(flush_takes_the_last_submissions_parameters_as_defaults),
        api_test(a_round_blocks_changes_until_reset_drops_it),
        api_test(wait_step_ends_with_a_step_a_reset_or_a_delete),
        api_test(optimizer_step_is_the_same_call),
        api_test_with(a_waiter_does_not_delay_stopping, "--drain-timeout 600"),
        api_test(each_submission_is_divided_by_its_own_grad_scale),
    };
    return run_api_tests(tests);
}
