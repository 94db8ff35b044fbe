// Many clients on the same tensors. Every tensor here always holds one value throughout, so that a
// torn read shows, and every step adds one, so that a lost step shows.
#include "tests/api/api.h"

#include <pthread.h>
#include <stdio.h>

enum { CLIENTS = 32, ROUNDS = 40, COUNT = 70001 };

#define SHAPE "shape=70001"
#define STEP "POST /v2/optimizers/opt/step"
#define GRADIENTS "'inputs':{'w':'minus_ones','b':'minus_ones'}"

typedef struct Worker Worker;
typedef void Role(Worker *worker);

struct Worker {
    Client client;
    Role *role;
    int number;
    int round;
    char fault[1024];
    float values[COUNT];
};

static void note_fault(Worker *worker, const char *line, const char *fault) {
    if (!*worker->fault) snprintf(worker->fault, sizeof worker->fault, "%s: %s", line, fault);
}

// The reply if it is 200. Of the others, only the `tolerated` status is no fault.
static const Reply *attempt(Worker *worker, Request request, long tolerated) {
    const Reply *reply = client_send(&worker->client, &request);
    if (reply->status == 200) return reply;
    if (reply->status != tolerated) note_fault(worker, request.line, reply->body.data);
    return NULL;
}

static const Reply *succeed(Worker *worker, Request request) {
    return attempt(worker, request, 200);
}

static void check_uniform(Worker *worker, const char *what, const Reply *reply, size_t tensors) {
    if (!reply) return;
    if (reply->binary_size != tensors * sizeof worker->values ||
        memcmp(reply->binary, reply->binary + 4, reply->binary_size - 4) != 0)
        note_fault(worker, what, "the value is torn");
}

static const char *contested(const Worker *worker, int offset) {
    return format("t%d", (worker->number / 8 + worker->round + offset) % 3);
}

static void uploader(Worker *worker) {
    for (size_t i = 0; i < COUNT; i++) worker->values[i] = (float)(worker->number + worker->round);
    const char *line = worker->round % 2 ? "PUT /v2/tensors/%s?format=raw&datatype=FP32"
                                         : "PATCH /v2/tensors/%s?offset=0";
    attempt(worker, (Request){format(line, contested(worker, 0)), BYTES(worker->values)},
            worker->round % 2 ? 200 : 404);
}

static void remover(Worker *worker) {
    const char *name = contested(worker, 0);
    attempt(worker, (Request){format("DELETE /v2/tensors/%s", name)}, 404);
    succeed(worker, (Request){format("PUT /v2/tensors/%s?" SHAPE "&fill=%d", name, worker->round)});
    attempt(worker,
            (Request){format("POST /v2/tensors/%s/move", name),
                      format("{'to':'%s'}", contested(worker, 1 + worker->round % 2))},
            404);
}

// Copies run both ways between two names, which is what deadlocks unordered locks.
static void copier(Worker *worker) {
    const char *json = format("{'inputs':{'x':'%s'},'outputs':['y'],"
                              "'parameters':{'store.y':'%s','binary_data_output':true}}",
                              contested(worker, 0), contested(worker, 1 + worker->round % 2));
    check_uniform(worker, json, attempt(worker, (Request){INFER("relu"), json}, 404), 1);
}

static void downloader(Worker *worker) {
    const char *name = worker->round % 2 ? contested(worker, 0) : "w";
    const char *line = format("GET /v2/tensors/%s?format=raw", name);
    check_uniform(worker, line, attempt(worker, (Request){line}, 404), 1);
    succeed(worker, (Request){"GET /v2/tensors"});
}

static void stepper(Worker *worker) {
    const char *json =
        "{" GRADIENTS ",'outputs':['b','w'],'parameters':{'binary_data_output':true}}";
    check_uniform(worker, STEP, succeed(worker, (Request){STEP, json}), 2);
}

// A step moves both of its parameters or neither.
static void comparer(Worker *worker) {
    const Reply *reply =
        succeed(worker, (Request){INFER("mse_loss"), "{'inputs':{'y_pred':'b','y_true':'w'},"
                                                     "'parameters':{'binary_data_output':true}}"});
    if (reply && (reply->binary_size != 4 || memcmp(reply->binary, "\0\0\0", 4) != 0))
        note_fault(worker, "mse_loss", "it saw half of a step");
}

// Whenever this optimizer exists, it has its parameter.
static void recreator(Worker *worker) {
    succeed(worker, (Request){"PUT /v2/optimizers/brief", "{'params':['spare']}"});
    attempt(worker, (Request){"POST /v2/optimizers/brief/step", "{'inputs':{'spare':[1]}}"}, 404);
    attempt(worker, (Request){"DELETE /v2/optimizers/brief"}, 404);
}

static void administrator(Worker *worker) {
    succeed(worker, (Request){"PATCH /v2/optimizers/opt",
                              worker->round % 2 ? "{'params':['b','w']}" : "{'params':['w','b']}"});
    recreator(worker);
    succeed(worker, (Request){"GET /metrics"});
}

// All claim the same step, and one may have it.
static void racer(Worker *worker) {
    const char *json = format("{" GRADIENTS ",'parameters':{'expected_step':%d}}", worker->round);
    attempt(worker, (Request){STEP, json}, 409);
}

static void lockstep_worker(Worker *worker) {
    const char *json = format("{" GRADIENTS ",'parameters':{'worker':'%d','expected_step':%d}}",
                              worker->number, worker->round);
    succeed(worker, (Request){STEP, json});
    succeed(worker, (Request){format("GET /v2/optimizers/opt?wait_step=%d", worker->round + 1)});
}

static void *work(void *argument) {
    Worker *worker = argument;
    for (; worker->round < ROUNDS && !*worker->fault; worker->round++) worker->role(worker);
    client_close(&worker->client);
    return NULL;
}

static void run_clients(Role *const *roles, size_t role_count) {
    static Worker workers[CLIENTS];
    pthread_t threads[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++) {
        workers[i] = (Worker){{.port = tensord.port}, roles[i % role_count], (int)i};
        assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    }
    for (size_t i = 0; i < CLIENTS; i++) {
        pthread_join(threads[i], NULL);
        if (*workers[i].fault) report_unmet("client %zu: %s", i, workers[i].fault);
    }
}

static void create_counters(int accumulate) {
    expect("PUT /v2/tensors/w?" SHAPE "&fill=0");
    expect("PUT /v2/tensors/b?" SHAPE "&fill=0");
    expect("PUT /v2/tensors/minus_ones?" SHAPE "&fill=-1");
    expect("PUT /v2/optimizers/opt",
           format("{'params':['w','b'],'algorithm':'sgd','lr':1,'accumulate':%d}", accumulate));
}

static void expect_steps(int steps) {
    static float values[COUNT];
    for (size_t i = 0; i < COUNT; i++) values[i] = (float)steps;
    expect("GET /v2/optimizers/opt", NULL, format("{'step':%d}", steps));
    expect_tensor_bytes("w", values, sizeof values);
    expect_tensor_bytes("b", values, sizeof values);
}

TEST(no_value_is_torn_and_no_step_is_lost) {
    Role *const roles[] = {uploader, remover, copier,   downloader,
                           stepper,  stepper, comparer, administrator};
    create_counters(1);
    put_tensor("spare", "[0]");
    run_clients(roles, COUNT_OF(roles));
    expect_steps(2 * CLIENTS / (int)COUNT_OF(roles) * ROUNDS);
}

TEST(a_step_finds_its_optimizer_whole_or_not_at_all) {
    put_tensor("spare", "[0]");
    for (int i = 0; i < 10; i++) run_clients((Role *[]){recreator}, 1);
}

TEST(one_of_many_gets_an_expected_step) {
    create_counters(1);
    run_clients((Role *[]){racer}, 1);
    expect_steps(ROUNDS);
}

TEST(workers_train_in_lockstep) {
    create_counters(CLIENTS);
    run_clients((Role *[]){lockstep_worker}, 1);
    expect_steps(ROUNDS);
}

TEST(all_that_memory_is_given_back) {
    eventually("GET /v2", NULL, "{'memory':{'used':0}}");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(no_value_is_torn_and_no_step_is_lost),
        api_test(a_step_finds_its_optimizer_whole_or_not_at_all),
        api_test(one_of_many_gets_an_expected_step),
        api_test(workers_train_in_lockstep),
        api_test(all_that_memory_is_given_back),
    };
    return run_api_tests(tests);
}
