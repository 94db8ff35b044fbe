#include "tests/api/api.h"
#include "tests/api/steps.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define TENSORS "GET /v2/tensors"
#define USAGE "GET /v2/usage"
#define PROGRAM_OF(tensor) "{'steps':[" UNARY("relu", tensor, "y") "]}"

static char id[64];
static char header[96];
// The session's client. The tests' own connection never names it.
static Client member;

static void open_session(const char *terms) {
    const json_t *reply = expect("POST /v2/sessions", terms)->json;
    snprintf(id, sizeof id, "%s", json_string_value(json_object_get(reply, "id")));
    snprintf(header, sizeof header, "Tensord-Session: %s", id);
}

static long send_as_member(const char *line, const char *json) {
    member.port = tensord.port;
    return client_send(&member, &(Request){line, json, .headers = {header}})->status;
}

static void as_member(const char *line, const char *json) {
    assert_int_equal(send_as_member(line, json), 200);
}

static void create_one_of_each(void) {
    as_member("PUT /v2/tensors/w", "[1,2]");
    as_member("PUT /v2/optimizers/o", "{'params':['w']}");
    as_member("PUT /v2/models/m", PROGRAM_OF("w"));
    as_member(INFER("m"), "{'parameters':{'store.y':'stored'}}");
}

TEST(it_owns_what_it_created_and_not_what_it_overwrote) {
    put_tensor("older", "[1]");
    open_session(NULL);
    create_one_of_each();
    as_member("PUT /v2/tensors/older", "[2]");
    as_member("PUT /v2/tensors/given", "[3]");
    expect("POST /v2/tensors/given/move", "{'to':'kept'}");
    put_tensor("stored", "[4]");
    expect(format("DELETE /v2/sessions/%s", id), .headers = {"Idempotency-Key: end"});
    expect(TENSORS, NULL, "{'tensors':[{'name':'kept'},{'name':'older'}]}");
    expect(USAGE, NULL, "{'optimizers':[],'models':[],'sessions':[],'used':8}");
    assert_int_equal(send_as_member("PUT /v2/tensors/late", "[1]"), 404);
    expect(format("DELETE /v2/sessions/%s", id), .headers = {"Idempotency-Key: end"});
    expect(format("DELETE /v2/sessions/%s", id), NULL, "404 not_found: no session");
    client_close(&member);
}

TEST(what_something_else_holds_goes_with_its_last_holder) {
    open_session("{'label':'held'}");
    as_member("PUT /v2/tensors/w", "[1]");
    expect("PUT /v2/optimizers/outside", "{'params':['w']}");
    expect("PUT /v2/models/outside", PROGRAM_OF("w"));
    expect(format("DELETE /v2/sessions/%s", id));
    expect(USAGE, NULL, "{'sessions':[{'label':'held','ended':true,'bytes':4}]}");
    expect("DELETE /v2/optimizers/outside");
    expect_tensor("w", "[1]");
    expect("DELETE /v2/models/outside");
    eventually(USAGE, NULL, "{'tensors':[],'sessions':[]}");
    client_close(&member);
}

TEST(what_replaces_an_ended_sessions_thing_stays) {
    open_session(NULL);
    as_member("PUT /v2/tensors/w", "[1]");
    expect("PUT /v2/optimizers/outside", "{'params':['w']}");
    expect(format("DELETE /v2/sessions/%s", id));
    expect("DELETE /v2/optimizers/outside");
    put_tensor("w", "[2]");
    eventually(USAGE, NULL, "{'sessions':[]}");
    expect_tensor("w", "[2]");
    client_close(&member);
}

TEST(a_move_makes_nothing_temporary) {
    put_tensor("lasting", "[1]");
    open_session(NULL);
    as_member("PUT /v2/tensors/own", "[2]");
    as_member("POST /v2/tensors/lasting/move", "{'to':'kept'}");
    as_member("POST /v2/tensors/own/move", "{'to':'gone'}");
    expect(format("DELETE /v2/sessions/%s", id));
    expect(TENSORS, NULL, "{'tensors':[{'name':'kept'}]}");
    client_close(&member);
}

TEST(a_crash_brings_back_nothing_of_an_ended_one) {
    char options[128];
    snprintf(options, sizeof options, "--state-dir %s", scratch_folder);
    api_start(options);
    open_session(NULL);
    create_one_of_each();
    expect("PUT /v2/tensors/unsaved", "[1]", .headers = {"Tensord-Durability: deferred"});
    expect(format("DELETE /v2/sessions/%s", id));
    client_close(&member);
    api_end(SIGKILL);
    api_start(options);
    expect(USAGE, NULL, "{'tensors':[],'optimizers':[],'models':[],'sessions':[]}");
}

TEST(a_paused_client_keeps_it_and_a_dead_one_does_not) {
    api_start("--idle-timeout 1");
    open_session("{'ttl':1}");
    create_one_of_each();
    usleep(2800000);
    as_member("GET /v2/optimizers/o", NULL);
    assert_false(member.reply.reconnected);
    client_close(&client);
    client_close(&member);
    eventually(USAGE, NULL, "{'tensors':[],'optimizers':[],'models':[],'sessions':[],'used':0}");
}

TEST(it_outlasts_a_stop_and_a_crash) {
    char options[128];
    snprintf(options, sizeof options, "--state-dir %s", scratch_folder);
    api_start(options);
    open_session("{'label':'\\'é','ttl':1000}");
    create_one_of_each();
    put_tensor("other", "[1]");
    for (const int *signal = (int[]){SIGKILL, SIGTERM, 0}; *signal; signal++) {
        client_close(&member);
        api_end(*signal);
        api_start(options);
        expect(USAGE, NULL, "{'sessions':[{'label':'\\'é','ttl':1000,'bytes':32,'ended':false}]}");
    }
    expect("PUT /v2/models/outside", PROGRAM_OF("stored"));
    expect(format("DELETE /v2/sessions/%s", id));
    for (const int *signal = (int[]){SIGKILL, SIGTERM, 0}; *signal; signal++) {
        api_end(*signal);
        api_start(options);
        expect(TENSORS, NULL, "{'tensors':[{'name':'other'},{'name':'stored'}]}");
    }
    expect("DELETE /v2/models/outside");
    eventually(TENSORS, NULL, "{'tensors':[{'name':'other'}]}");
}

TEST(bad_terms_are_refused) {
    expect("POST /v2/sessions", "{'ttl':0}", "400 bad_parameter: above 0");
    expect("POST /v2/sessions", "{'ttl':1e9}", "400 bad_parameter: at most");
    expect("POST /v2/sessions", "{'label':7}", "400 bad_request: string");
    expect("POST /v2/sessions", "{'label':'a\\nb'}", "400 bad_name");
    expect("POST /v2/sessions", "{'name':'a'}", "400");
    expect("POST /v2/sessions", "[]", "400 bad_request");
    expect("PUT /v2/tensors/x", "[1]", "404 not_found", .headers = {"Tensord-Session: none"});
}

TEST(usage_sums_to_what_is_used) {
    expect("PUT /v2/tensors/w?shape=100&fill=1&datatype=BF16");
    expect("PUT /v2/tensors/g?shape=100&fill=1");
    expect("PUT /v2/optimizers/o", "{'params':['w'],'algorithm':'sgd','accumulate':2}");
    expect(USAGE, NULL, "{'optimizers':[{'name':'o','bytes':400,'device_seconds':0}]}");
    for (int i = 0; i < 3; i++)
        expect("POST /v2/optimizers/o/step", "{'inputs':{'w':'g'},'parameters':{'momentum':0.5}}");
    const json_t *usage =
        expect(USAGE, NULL,
               "{'tensors':[{'name':'w','bytes':200},{'name':'g','bytes':400}],'optimizers':[{"
               "'bytes':1312}],'plans':{'bytes':0},'in_flight':{'bytes':0},'used':1912}")
            ->json;
    assert_true(json_number_value(json_object_get(usage, "device_seconds")) > 0);
    assert_int_equal(number_from("GET /v2", "memory", "used"), 1912);
}

TEST(a_prefix_is_deleted_whole_or_not_at_all) {
    for (const char *name = "a.1\0a.2\0ab\0"; *name; name += strlen(name) + 1)
        put_tensor(name, "[1]");
    expect("PUT /v2/optimizers/o", "{'params':['a.2']}");
    expect("DELETE /v2/tensors?prefix=a.", NULL, "409 conflict: a.2");
    expect("DELETE /v2/tensors?prefix=", NULL, "400 bad_parameter: empty");
    expect("DELETE /v2/tensors", NULL, "400 bad_parameter: prefix");
    expect("DELETE /v2/optimizers/o");
    expect("DELETE /v2/tensors?prefix=a.", NULL, "{'deleted':2}");
    expect("DELETE /v2/tensors?prefix=a.", NULL, "{'deleted':0}");
    expect(TENSORS, NULL, "{'tensors':[{'name':'ab'}]}");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(it_owns_what_it_created_and_not_what_it_overwrote),
        api_test(what_something_else_holds_goes_with_its_last_holder),
        api_test(what_replaces_an_ended_sessions_thing_stays),
        api_test(a_move_makes_nothing_temporary),
        api_test(bad_terms_are_refused),
        api_test(usage_sums_to_what_is_used),
        api_test(a_prefix_is_deleted_whole_or_not_at_all),
        api_test_alone(a_paused_client_keeps_it_and_a_dead_one_does_not),
        api_test_alone(a_crash_brings_back_nothing_of_an_ended_one),
        api_test_alone(it_outlasts_a_stop_and_a_crash),
    };
    return run_api_tests(tests);
}
