// kill -9 at random moments. TENSORD_TEST_ROUNDS sets how many times.
#include "tests/api/api.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#define OPT "/v2/optimizers/opt"

enum { ELEMENTS = 200000 };

static _Atomic json_int_t acknowledged;

// Each step subtracts 1 from every element, under a key that names it.
static const Reply *take_step(Client *own, json_int_t step) {
    return client_send(own, &(Request){"POST " OPT "/step", "{'inputs':{'a':'ones','b':'ones'}}",
                                       .headers = {format("Idempotency-Key: step-%lld", step)}});
}

static void *step_until_killed(void *unused) {
    Client own = {.port = tensord.port};
    while (take_step(&own, acknowledged + 1)->status == 200) acknowledged++;
    client_close(&own);
    return unused;
}

static void *checkpoint_until_killed(void *unused) {
    Client own = {.port = tensord.port};
    while (client_send(&own, &(Request){"POST /v2/checkpoint"})->status == 200) usleep(20000);
    client_close(&own);
    return unused;
}

static void expect_whole_state(void) {
    static float wanted[ELEMENTS];
    const json_int_t step = number_from("GET " OPT, NULL, "step");
    assert_in_range(step, acknowledged, acknowledged + 1);
    for (size_t i = 0; i < ELEMENTS; i++) wanted[i] = (float)-step;
    expect_tensor_bytes("a", wanted, sizeof wanted);
    expect_tensor_bytes("b", wanted, sizeof wanted);
    // A key is known exactly if its step is in the state.
    if (step > 0) expect_header(take_step(&client, step), "Idempotent-Replayed", "true");
    expect_header(take_step(&client, step + 1), "Idempotent-Replayed", "");
    acknowledged = step + 1;
}

TEST(every_restart_has_each_acknowledged_step) {
    const char *given = getenv("TENSORD_TEST_ROUNDS");
    const long rounds = given ? strtol(given, NULL, 10) : 20;
    char options[128];
    snprintf(options, sizeof options, "--state-dir %s", scratch_folder);
    api_start(options);
    for (const char *name = "a\0b\0ones\0"; *name; name += strlen(name) + 1)
        expect(format("PUT /v2/tensors/%s?shape=%d&fill=%d", name, ELEMENTS, *name == 'o'));
    expect("PUT " OPT, "{'params':['a','b'],'algorithm':'sgd','lr':1}");
    unsigned seed = 1;
    for (long round = 0; round < rounds; round++) {
        pthread_t threads[2];
        pthread_create(&threads[0], NULL, step_until_killed, NULL);
        pthread_create(&threads[1], NULL, checkpoint_until_killed, NULL);
        usleep((unsigned)rand_r(&seed) % 150000);
        api_end(SIGKILL);
        for (size_t i = 0; i < COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
        api_start(options);
        expect_whole_state();
    }
    assert_true(acknowledged > rounds);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test_alone(every_restart_has_each_acknowledged_step),
    };
    return run_api_tests(tests);
}
