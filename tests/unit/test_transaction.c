// Transactions, their gate, and a job that changes threads. The device is the host.
#include "daemon/job/job.h"
#include "daemon/service/functions.h"
#include "tests/testing.h"

#include <string.h>

static Device host;
static Tenant tenant;
static Context context;

static int set_up(__attribute__((unused)) void **state) {
    Backend *backend = NULL;
    assert_ok(cpu_backend_open(&(CpuOptions){.threads = 1}, &backend));
    assert_ok(device_open(&host, backend));
    host.memory_limit = 1 << 20;
    host.tensor_limit = 2;
    tenant_init(&tenant, "test", &host);
    context = (Context){&tenant};
    return 0;
}

static int tear_down(__attribute__((unused)) void **state) {
    tenant_destroy(&tenant);
    assert_int_equal(host.memory_used, 0);
    assert_int_equal(host.host_used, 0);
    device_close(&host);
    host.backend->close(host.backend);
    return 0;
}

// Each letter is a tensor of one byte: to put, or in upper case to delete.
typedef struct {
    const char *names;
    char value;
    Status ending; // STATUS_OK: it commits
} Batch;

static Status add_one(Transaction *transaction, Claims *claims, char letter, char value) {
    Resident *tensor = NULL;
    TRY(claims_add(claims, (char[]){(char)(letter | ' '), '\0'}, ACCESS_WRITE, &tensor));
    if (letter < 'a') return transaction_delete(transaction, tensor);
    TensorChange change = {tensor, {NULL, DATATYPE_UINT8}};
    TRY(buffer_create(&tenant, 1, &change.contents.buffer));
    *change.contents.buffer->data = value;
    const Status status = transaction_put(transaction, change);
    buffer_release(change.contents.buffer);
    return status;
}

static Status apply_batch(Transaction *transaction, void *arguments) {
    const Batch *batch = arguments;
    Claims claims = {&tenant};
    for (const char *each = batch->names; *each; each++)
        assert_ok(add_one(transaction, &claims, *each, batch->value));
    Status status = transaction_prepare(transaction);
    if (status == STATUS_OK)
        status = batch->ending ? batch->ending : transaction_commit(transaction);
    claims_free(&claims);
    return status;
}

static Status run_batch(const char *names, char value) {
    return transact(&context, &(Entry){0}, apply_batch, &(Batch){names, value});
}

static Resident *find(const char *name) {
    return (Resident *)registry_find(&tenant.tensors, name);
}

TEST(all_of_it_happens_or_none) {
    assert_ok(run_batch("a", 1));
    const uint64_t committed = transactions_committed();
    assert_int_equal(
        transact(&context, &(Entry){0}, apply_batch, &(Batch){"ab", 2, STATUS_CONFLICT}),
        STATUS_CONFLICT);
    assert_true(*find("a")->contents.buffer->data == 1 && !find("b"));
    assert_int_equal(tenant.memory_used, 1);
    assert_ok(run_batch("ab", 3));
    assert_true(*find("a")->contents.buffer->data == 3 && *find("b")->contents.buffer->data == 3);
    assert_int_equal(transactions_committed(), committed + 1);
    assert_int_equal(context.commits, 2);
}

TEST(the_limit_counts_what_it_adds_less_what_it_deletes) {
    assert_int_equal(run_batch("abc", 1), STATUS_TOO_LARGE);
    assert_ok(run_batch("ab", 1));
    assert_int_equal(run_batch("c", 1), STATUS_OUT_OF_MEMORY);
    assert_ok(run_batch("cA", 1));
    assert_ok(run_batch("BC", 1));
    assert_int_equal(tenant.tensor_places, 0);
}

typedef struct {
    void (*meanwhile)(void); // after the write, and before the commit
    Status ending;
    bool was_in_place;
} Increment;

static Status increment(Transaction *transaction, void *arguments) {
    Increment *command = arguments;
    Resident *tensor = find("a");
    Buffer *buffer = NULL;
    TRY(transaction_write_tensor(transaction, tensor, &buffer));
    TRY(transaction_add(transaction, (Change){CHANGE_WRITTEN, .written = tensor}));
    TRY(transaction_prepare(transaction));
    command->was_in_place = buffer == tensor->contents.buffer;
    ++*buffer->data;
    if (command->meanwhile) command->meanwhile();
    return command->ending ? command->ending : transaction_commit(transaction);
}

TEST(a_write_goes_to_a_copy_only_if_somebody_reads) {
    assert_ok(run_batch("a", 1));
    Increment command = {0};
    const uint64_t version = find("a")->version;
    assert_ok(transact(&context, &(Entry){0}, increment, &command));
    assert_true(command.was_in_place && find("a")->version > version);

    Buffer *read = buffer_retain(find("a")->contents.buffer);
    command.ending = STATUS_CONFLICT;
    assert_int_equal(transact(&context, &(Entry){0}, increment, &command), STATUS_CONFLICT);
    assert_ptr_equal(find("a")->contents.buffer, read);
    command.ending = STATUS_OK;
    assert_ok(transact(&context, &(Entry){0}, increment, &command));
    assert_true(!command.was_in_place && *read->data == 2 &&
                *find("a")->contents.buffer->data == 3);
    buffer_release(read);
}

static pthread_t snapshot_thread;
static atomic_int seen; // by the snapshot; 0 until it is taken

static void *take_snapshot(void *unused) {
    gate_close(&tenant.gate, NEVER);
    seen = (unsigned char)*find("a")->contents.buffer->data;
    gate_open(&tenant.gate);
    return unused;
}

// Returns once the snapshot is waiting.
static void start_snapshot(void) {
    seen = 0;
    assert_int_equal(pthread_create(&snapshot_thread, NULL, take_snapshot, NULL), 0);
    while (gate_begin_write(&tenant.gate)) {
        gate_end_write(&tenant.gate);
        clock_sleep(MILLISECOND);
    }
}

static void commit_others_during_a_snapshot(void) {
    start_snapshot();
    assert_ok(run_batch("b", 9));
    assert_int_equal(seen, 0);
}

TEST(a_snapshot_waits_for_a_write_in_place_and_nobody_waits_for_it) {
    assert_ok(run_batch("a", 1));
    assert_ok(
        transact(&context, &(Entry){0}, increment, &(Increment){commit_others_during_a_snapshot}));
    pthread_join(snapshot_thread, NULL);
    assert_int_equal(seen, 2);
}

TEST(while_a_snapshot_waits_a_write_goes_to_a_copy) {
    assert_ok(run_batch("a", 1));
    assert_true(gate_begin_write(&tenant.gate));
    start_snapshot();
    Increment command = {0};
    assert_ok(transact(&context, &(Entry){0}, increment, &command));
    assert_false(command.was_in_place);
    gate_end_write(&tenant.gate);
    pthread_join(snapshot_thread, NULL);
    assert_int_equal(seen, 2);
}

TEST(a_snapshot_waits_for_the_reply_to_a_keyed_change) {
    Text reply = {0};
    assert_ok(receipts_claim(&tenant.receipts, "key", (Fingerprint){0}, &context.receipt,
                             &(Earlier){&reply}));
    assert_ok(run_batch("a", 5));
    start_snapshot();
    assert_int_equal(seen, 0);
    assert_int_equal(context.receipt->changes, 1);
    context_settle(&context, NULL);
    pthread_join(snapshot_thread, NULL);
    assert_int_equal(seen, 5);
}

static void *run_job(void *job) {
    job_run(job);
    return NULL;
}

// Opens it here, runs it on another thread, and reports it here.
static Status detach_elsewhere(const char *from) {
    HeldFunction held;
    assert_ok(function_for_op(&context, operator_find("detach"), &(Attribute){0}, 0, &held));
    const Inference request = {&(RequestInput){"x", SOURCE_RESIDENT, .resident = from}, 1,
                               .stores = &(RequestStore){"y", "b"}, .store_count = 1};
    Job job = {0};
    const Invocation invocation = {held.function, &request};
    assert_ok(job_open(&job, &context, &invocation, 0));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, run_job, &job), 0);
    pthread_join(thread, NULL);
    const Status status = outcome_report(&job.outcome);
    job_close(&job);
    function_release(&held);
    return status;
}

TEST(a_job_may_run_on_another_thread) {
    assert_ok(run_batch("a", 7));
    assert_ok(detach_elsewhere("a"));
    assert_int_equal(*find("b")->contents.buffer->data, 7);
    assert_int_equal(detach_elsewhere("z"), STATUS_NOT_FOUND);
    assert_non_null(strstr(status_message(), "no tensor \"z\""));
}

// It stops the process's transactions, so it comes last.
TEST(a_stop_lets_only_a_write_in_place_finish) {
    assert_ok(run_batch("a", 1));
    assert_ok(transact(&context, &(Entry){0}, increment, &(Increment){transactions_stop}));
    assert_int_equal(transact(&context, &(Entry){0}, increment, &(Increment){0}),
                     STATUS_UNAVAILABLE);
    assert_int_equal(run_batch("a", 9), STATUS_UNAVAILABLE);
    assert_int_equal(*find("a")->contents.buffer->data, 2);
}

#define store_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        store_test(all_of_it_happens_or_none),
        store_test(the_limit_counts_what_it_adds_less_what_it_deletes),
        store_test(a_write_goes_to_a_copy_only_if_somebody_reads),
        store_test(a_snapshot_waits_for_a_write_in_place_and_nobody_waits_for_it),
        store_test(while_a_snapshot_waits_a_write_goes_to_a_copy),
        store_test(a_snapshot_waits_for_the_reply_to_a_keyed_change),
        store_test(a_job_may_run_on_another_thread),
        store_test(a_stop_lets_only_a_write_in_place_finish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
