// What is kept, and where: the defaults, the log, deferring, and a directory that is damaged.
#include "tests/api/api.h"
#include "tests/api/bulk.h"
#include "tests/api/sample_state.h"
#include "tests/api/steps.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define CHECKPOINT "POST /v2/checkpoint"
#define DEFERRED .headers = {"Tensord-Durability: deferred"}
#define STEP "POST /v2/optimizers/o/step"
#define LISTING "cd state && md5sum *"

static void start(const char *options) {
    api_start(format("--state-dir %s/state %s", scratch_folder, options));
}

static char last_epoch[32];

// Returns whether the epoch has stayed.
static bool crash_and_start(const char *options) {
    snprintf(last_epoch, sizeof last_epoch, "%s", reply_header(expect("GET /v2"), "Tensord-Epoch"));
    api_end(SIGKILL);
    start(options);
    return strcmp(reply_header(expect("GET /v2"), "Tensord-Epoch"), last_epoch) == 0;
}

// Runs another daemon, which must end by itself and leave "state" as it was.
static void expect_exit(const char *words, int status, const char *message) {
    char *before = strdup(shell(LISTING));
    Daemon other;
    daemon_spawn(&other,
                 format("TENSORD_LISTEN=127.0.0.1:0 TENSORD_DEVICE=%s %s", test_device(), words));
    if (daemon_wait(&other) != status || !strstr(daemon_output(&other), message))
        report_unmet("expected %d and %s, and got %d and\n%s", status, message, other.exit_status,
                     daemon_output(&other));
    close(other.output);
    assert_string_equal(shell(LISTING), before);
    free(before);
}

static const char *in_scratch(const char *pattern) {
    Text text = {0};
    for (; *pattern; pattern++)
        if (*pattern == '@')
            text_append_string(&text, scratch_folder);
        else
            text_append(&text, pattern, 1);
    const char *words = format("%s", text.data);
    text_free(&text);
    return words;
}

static void define_sgd(void) {
    put_tensor("w", "[0]");
    expect("PUT /v2/optimizers/o", "{'params':['w'],'algorithm':'sgd','lr':1}");
}

static int free_port(void) {
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, size), 0);
    assert_int_equal(getsockname(listener, (struct sockaddr *)&address, &size), 0);
    close(listener);
    return ntohs(address.sin_port);
}

TEST(with_no_option_the_state_is_kept_under_its_address) {
    char plain[256];
    const int port = free_port();
    snprintf(plain, sizeof plain,
             "TENSORD_EPHEMERAL= XDG_STATE_HOME= HOME=%s --listen 127.0.0.1:%d", scratch_folder,
             port);
    api_start(plain);
    expect("GET /v2", NULL, "{'durability':'sync'}");
    put_tensor("w", "[1]");
    api_end(SIGKILL);
    api_start(format("%s --ephemeral", plain));
    expect("GET /v2/tensors/w", NULL, "404");
    api_start(plain);
    expect_tensor("w", "[1]");
    api_stop();
    shell("mv .local/state/tensord/127.0.0.1:%d state", port);
    api_start(in_scratch("TENSORD_EPHEMERAL= XDG_STATE_HOME=@/x --listen unix:@/s,127.0.0.1:0"));
    shell("test -d x/tensord/unix:%%2Ftmp%%2F*%%2Fs");
    api_start(in_scratch("TENSORD_EPHEMERAL= XDG_STATE_HOME=@/y"));
    expect("GET /v2", NULL, "{'durability':'none'}");
    shell("test ! -e y");
    const char *unwritable = "TENSORD_EPHEMERAL= XDG_STATE_HOME=/dev/null --listen 127.0.0.1:1";
    expect_exit(unwritable, 1, "--state-dir that can be written, or --ephemeral");
    expect_exit("--state-dir x --ephemeral", 2, "contradict");
}

TEST(a_crash_loses_nothing_and_keeps_the_epoch_and_the_replies) {
    start("");
    create_sample_state();
    assert_true(crash_and_start(""));
    const Reply *retry = expect("PUT /v2/tensors/b", "1", "{'name':'b','bytes':4}",
                                .headers = {"Idempotency-Key: sample"});
    expect_header(retry, "Idempotent-Replayed", "true");
    assert_true(crash_and_start(""));
    expect_sample_state();
}

TEST(the_second_format_opens_with_its_log) {
    shell("cp -r %s/fixtures/state-v2 state", realpath(test_data_folder(), (char[4096]){0}));
    expect_exit(in_scratch("--check-state @/state"), 0, "13 records to replay");
    start("--replay-anyway");
    expect_tensor("saved", "[7]");
    expect_sample_state();
}

TEST(computations_are_replayed_only_by_what_made_them) {
    const bool is_alone = strcmp(test_device(), "cpu") == 0 && getenv("TENSORD_CPU_INSTRUCTIONS");
    const char *other = "--device cpu --cpu-instructions portable";
    if (is_alone) skip();
    start("");
    define_sgd();
    assert_true(crash_and_start(other));
    start("");
    expect(STEP, "{'inputs':{'w':[1]}}");
    snprintf(last_epoch, sizeof last_epoch, "%s", reply_header(&client.reply, "Tensord-Epoch"));
    api_end(SIGKILL);
    expect_exit(format("%s %s", in_scratch("--state-dir @/state"), other), 1, "--replay-anyway");
    start(format("%s --replay-anyway", other));
    assert_string_not_equal(reply_header(expect("GET /v2"), "Tensord-Epoch"), last_epoch);
    expect(STEP, "{'inputs':{'w':[1]}}");
    start("");
    expect_tensor("w", "[-2]");
}

TEST(a_call_is_logged_with_what_it_read_from_shared_memory) {
    char key[64];
    snprintf(key, sizeof key, "/tensord-test-%d", getpid());
    const int file = shm_open(key, O_RDWR | O_CREAT, 0600);
    assert_int_equal(pwrite(file, (float[]){3}, 4, 0), 4);
    start("--allow-shared-memory");
    define_sgd();
    expect("POST /v2/systemsharedmemory/region/r/register",
           format("{'key':'%s','byte_size':4}", key));
    expect(STEP, "{'inputs':[{'name':'w','datatype':'FP32','shape':[1],'parameters':{"
                 "'shared_memory_region':'r','shared_memory_byte_size':4}}]}");
    close(file);
    shm_unlink(key);
    expect(RUN, "{'st\\u0065ps':[" UNARY("relu", "x", "y") "],'inputs':{'x':[5]},"
                                                           "'parameters':{'store.y':'escaped'}}");
    expect(INFER("detach") "?datatype=INT8&store.y=raw", "\2\3", .headers = {RAW_INPUT});
    expect(INFER("cast"),
           "{'inputs':{'x':'raw'},'parameters':{'datatype':'FP64','store.y':'raw'}}");
    expect(INFER("reshape"),
           "{'inputs':{'x':'raw'},'parameters':{'shape':[-1,1],'store.y':'raw'}}");
    assert_true(crash_and_start(""));
    expect_tensor("w", "[-3]");
    expect_tensor("escaped", "[5]");
    expect("GET /v2/tensors/raw", NULL, "{'datatype':'FP64','shape':[2,1],'data':[2,3]}");
}

TEST(a_synced_change_saves_only_the_deferred_ones_that_it_needs) {
    start("");
    expect("PUT /v2/tensors/a", "[1]", "400 bad_parameter: neither sync nor deferred",
           .headers = {"Tensord-Durability: later"});
    expect("PUT /v2/tensors/a", "[1]", DEFERRED);
    put_tensor("apart", "[2]");
    assert_false(crash_and_start("--durability deferred"));
    expect("GET /v2/tensors/a", NULL, "404");
    expect_tensor("apart", "[2]");

    expect("PUT /v2/tensors/a", "[-1,4]", .headers = {"Idempotency-Key: a"});
    expect(INFER("relu"), "{'inputs':{'x':'a'},'parameters':{'store.y':'b'}}",
           .headers = {"Tensord-Durability: sync"});
    assert_true(crash_and_start(""));
    expect_tensor("b", "[0,4]");
    expect_header(expect("PUT /v2/tensors/a", "[-1,4]", .headers = {"Idempotency-Key: a"}),
                  "Idempotent-Replayed", "true");

    // The log could not put a tensor of another shape where this one still was, and held.
    expect("PUT /v2/optimizers/o", "{'params':['a']}");
    expect("DELETE /v2/optimizers/o", DEFERRED);
    expect("DELETE /v2/tensors/a", DEFERRED);
    put_tensor("a", "[1,2,3]");
    assert_true(crash_and_start(""));
    expect_tensor("a", "[1,2,3]");
}

TEST(a_start_has_room_for_what_a_crash_brings_back) {
    start("--memory-limit 10M");
    expect("PUT /v2/tensors/first?shape=2000000&fill=1");
    expect("DELETE /v2/tensors/first", DEFERRED);
    expect("PUT /v2/tensors/second?shape=2000000&fill=1");
    crash_and_start("--memory-limit 10M");
    expect("GET /v2/tensors", NULL, "{'tensors':[{'name':'second'}]}");
}

TEST(a_crash_is_recovered_under_the_limit_that_it_happened_under) {
    start("--memory-limit 100M");
    expect("PUT /v2/tensors/first?shape=100000&fill=1");
    start("--memory-limit 10M");
    expect("DELETE /v2/tensors/first", DEFERRED);
    expect("PUT /v2/tensors/second?shape=2550000&fill=1");
    crash_and_start("--memory-limit 10M");
    start("--memory-limit 100M");
    expect("PUT /v2/tensors/third?shape=2550000&fill=1");
    api_end(SIGKILL);
    expect_exit(in_scratch("--state-dir @/state --memory-limit 10M"), 1, "no room");
}

TEST(a_call_that_changes_nothing_leaves_the_disk_alone) {
    start("");
    put_tensor("x", "[1]");
    char *before = strdup(shell(LISTING));
    const double syncs = metric("log_syncs_total");
    expect(INFER("relu"), "{'inputs':{'x':'x'}}", .headers = {"Idempotency-Key: k"});
    expect("DELETE /v2/tensors/none", NULL, "404");
    expect_tensor("x", "[1]");
    assert_true(metric("log_syncs_total") == syncs);
    assert_string_equal(shell(LISTING), before);
    free(before);
}

static void limit_file_size(rlim_t bytes) {
    assert_int_equal(
        prlimit(tensord.pid, RLIMIT_FSIZE, &(struct rlimit){bytes, RLIM_INFINITY}, NULL), 0);
}

TEST(a_full_disk_refuses_changes_and_nothing_else) {
    enum { LARGE = 9 << 20 };
    char *bytes = patterned_bytes(LARGE);
    start("");
    define_sgd();
    limit_file_size(600);
    expect(STEP, "{'inputs':{'w':[1]}}", "507 disk_full");
    expect("PATCH /v2/tensors/w", "abcd", "507 disk_full");
    expect("PUT /v2/tensors/small", "[1]", "507 disk_full");
    expect("PUT /v2/tensors/large?format=raw", NULL, "507 disk_full", bytes, LARGE);
    expect(INFER("relu"), "{'inputs':{'x':'w'}}");
    shell("! ls state/data* 2>&1");
    limit_file_size(RLIM_INFINITY);
    expect(STEP, "{'inputs':{'w':[2]}}");
    expect("PUT /v2/tensors/large?format=raw", NULL, NULL, bytes, LARGE);
    assert_true(crash_and_start(""));
    expect_tensor("w", "[-2]");
    expect_tensor_bytes("large", bytes, LARGE);
    free(bytes);
}

TEST(a_log_that_cannot_grow_takes_deletions) {
    start("");
    put_tensor("a", "[1]");
    put_tensor("b", "[1]");
    expect(CHECKPOINT);
    for (const char *name = "a\0b\0"; *name; name += 2) {
        limit_file_size(strtoul(shell("cat state/log* | wc -c"), NULL, 10));
        expect("PUT /v2/tensors/c", "[1]", "507 disk_full");
        expect(format("DELETE /v2/tensors/%s", name));
        limit_file_size(RLIM_INFINITY);
        start("");
    }
}

// Overwrites the first place where a file has that text.
#define SPOIL(text, file)                                                                          \
    "cd state && f=$(grep -l " text " " file ") && printf '#' | dd of=$f bs=1 conv=notrunc "       \
    "status=none seek=$(grep -abom1 " text " $f | head -1 | cut -d: -f1)"

TEST(a_torn_tail_is_dropped_and_damage_before_it_stops_the_start) {
    start("");
    put_tensor("first", "[1]");
    put_tensor("middle", "[2]");
    expect(INFER("relu"), "{'inputs':{'x':'first'},'parameters':{'store.y':'computed'}}");
    put_tensor("last", "[3]");
    api_end(SIGKILL);
    shell("cp -r state whole");
    const char *const damage[] = {SPOIL("last", "log*"), "truncate -s 900 state/log*",
                                  SPOIL("middle", "log*")};
    for (size_t i = 0; i < COUNT_OF(damage); i++) {
        shell("rm -r state && cp -r whole state && %s", damage[i]);
        expect_exit(in_scratch("--state-dir @/state"), 1, "were synced, and cannot be read");
        expect_exit(in_scratch("--check-state @/state"), 1, "--salvage");
    }
    expect_exit(in_scratch("--salvage @/state --state-dir @/new"), 0, "2 losses");
    expect_exit(in_scratch("--salvage @/state --state-dir @/new"), 1, "needs a new --state-dir");
    expect_exit(in_scratch("--salvage @/state --state-dir @/state/in/it"), 2, "outside");
    api_start(in_scratch("--state-dir @/new"));
    expect("GET /v2/tensors", NULL, "{'tensors':[{'name':'first'},{'name':'last'}]}");

    shell("rm -r state && cp -r whole state && cd state && "
          "yes | dd of=$(ls log*) bs=4096 seek=1 count=40 iflag=fullblock status=none");
    expect_exit(in_scratch("--check-state @/state"), 0, "is whole");
    start("");
    put_tensor("later", "[4]");
    assert_true(crash_and_start(""));
    expect_tensor("last", "[3]");
    expect_tensor("later", "[4]");
}

static void salvage_after(const char *damage, const char *message) {
    api_stop();
    shell("rm -rf state new && cp -r whole state && %s", damage);
    expect_exit(in_scratch("--salvage @/state --state-dir @/new"), 0, message);
    api_start(in_scratch("--state-dir @/new"));
}

TEST(a_salvage_copies_what_is_whole) {
    start("");
    create_sample_state();
    expect("PUT /v2/tensors/spoilt?format=raw", "preciousprecious");
    expect("PUT /v2/optimizers/its", "{'params':['spoilt']}");
    expect(CHECKPOINT);
    put_tensor("logged", "[1]");
    api_end(SIGKILL);
    shell("mv state whole");

    salvage_after(SPOIL("precious", "data*"), "item \"tensor/spoilt\"");
    expect("GET /v2/tensors/spoilt", NULL, "404");
    expect("GET /v2/optimizers/its", NULL, "404");
    expect_tensor("logged", "[1]");
    expect_sample_state();

    salvage_after("rm state/manifest.jsonl", "manifest.spare");
    expect("GET /v2/optimizers/its");
    expect_sample_state();

    const char *const without_index[] = {"rm state/index*", "rm state/manifest*"};
    for (size_t i = 0; i < COUNT_OF(without_index); i++) {
        salvage_after(without_index[i], "cannot be verified");
        expect_tensor("half", "[0.5,2.5]");
        expect_tensor("logged", "[1]");
    }
}

TEST(a_salvage_deletes_what_is_left_of_a_deletion) {
    start("");
    expect("PUT /v2/tensors/p1?format=raw", "preciousprecious");
    put_tensor("p2", "[1]");
    define_sgd();
    expect(CHECKPOINT);
    expect("DELETE /v2/tensors?prefix=p");
    expect(STEP, "{'inputs':{'w':[2]}}");
    api_end(SIGKILL);
    shell("mv state whole");
    salvage_after(SPOIL("precious", "data*"), "1 losses");
    expect("GET /v2/tensors", NULL, "{'tensors':[{'name':'w'}]}");
    expect_tensor("w", "[-2]");
}

TEST(the_directory_stays_near_the_size_of_the_state) {
    enum { GROUPS = 16, GROUP_BYTES = 256 << 10, LIVE = GROUPS * GROUP_BYTES };
    start("");
    for (int settled = 0; settled < GROUPS; settled++) {
        for (int i = settled; i < GROUPS; i++)
            expect(format("PUT /v2/tensors/%d?shape=%d&fill=%d", i, GROUP_BYTES / 4, settled));
        expect(CHECKPOINT);
        assert_in_range(strtol(shell("cat state/* | wc -c"), NULL, 10), LIVE, LIVE * 8 / 5);
    }
}

TEST(a_log_that_has_grown_is_checkpointed_and_an_upload_is_written_once) {
    enum { SIZE = 3 << 20 };
    char *bytes = patterned_bytes(SIZE);
    start("--checkpoint-interval 0");
    const double before = metric("checkpoints_total");
    for (int i = 0; i < 6; i++) expect("PUT /v2/tensors/x?format=raw", NULL, NULL, bytes, SIZE);
    for (int attempts = 0; metric("checkpoints_total") == before;) assert_true(retry(&attempts));
    assert_true(metric("checkpoint_written_bytes_total") < 10000);
    assert_in_range(strtol(shell("cat state/* | wc -c"), NULL, 10), SIZE, 2 * SIZE + 10000);
    assert_true(crash_and_start(""));
    expect_tensor_bytes("x", bytes, SIZE);
    free(bytes);
}

TEST(a_checkpoint_of_a_small_change_is_small) {
    start("--durability deferred");
    define_sgd();
    put_zeros("many", 5000, 1);
    for (int i = 0; i < 4000; i++)
        expect(STEP, "{'inputs':{'w':[1]}}", .headers = {format("Idempotency-Key: %d", i)});
    expect(CHECKPOINT);
    const double whole = metric("checkpoint_written_bytes_total");
    expect("PATCH /v2/tensors/many2500", "abcd", .headers = {"Idempotency-Key: one more"});
    expect(CHECKPOINT);
    assert_in_range(metric("checkpoint_written_bytes_total") - whole, 1, whole / 8);
    assert_true(crash_and_start(""));
    expect_tensor_bytes("many2500", "abcd", 4);
    expect_header(expect(STEP, "{'inputs':{'w':[1]}}", .headers = {"Idempotency-Key: 7"}),
                  "Idempotent-Replayed", "true");
}

// No daemon lives as long as the ttl, and none is kept from ending it by being slow.
static void expect_expiry_over_restarts(int signal) {
    start("");
    expect("PUT /v2/tensors/brief?ttl=1.5", "[1]");
    expect("PUT /v2/tensors/lasting?ttl=1000", "[1]");
    for (int restarts = 0; strstr(expect("GET /v2/tensors")->body.data, "brief"); restarts++) {
        assert_true(restarts < 30);
        usleep(650000);
        api_end(signal);
        start("");
    }
    expect_tensor("lasting", "[1]");
}

TEST(a_ttl_counts_the_time_that_any_daemon_has_run) {
    expect_expiry_over_restarts(SIGTERM);
    expect_expiry_over_restarts(SIGKILL);
}

TEST(a_use_just_before_a_crash_counts) {
    start("");
    expect("PUT /v2/tensors/x?ttl=1000", "[1]");
    const double put = metric("log_written_bytes_total");
    for (int attempts = 0; metric("log_written_bytes_total") == put;) assert_true(retry(&attempts));
    expect_tensor("x", "[1]");
    api_end(SIGKILL);
    shell("grep -aqF '[\"x\",0]' state/log*");
}

TEST(state_that_has_no_token_is_mentioned) {
    start("");
    put_tensor("w", "[1]");
    shell("echo '{\"tenants\": []}' >tenants");
    start(in_scratch("--tenants @/tenants"));
    assert_non_null(strstr(daemon_output(&tensord), "\"tensorctl token default\""));
    start("");
    assert_null(strstr(daemon_output(&tensord), "no token"));
    expect_tensor("w", "[1]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test_alone(with_no_option_the_state_is_kept_under_its_address),
        api_test_alone(a_crash_loses_nothing_and_keeps_the_epoch_and_the_replies),
        api_test_alone(the_second_format_opens_with_its_log),
        api_test_alone(computations_are_replayed_only_by_what_made_them),
        api_test_alone(a_call_is_logged_with_what_it_read_from_shared_memory),
        api_test_alone(a_synced_change_saves_only_the_deferred_ones_that_it_needs),
        api_test_alone(a_start_has_room_for_what_a_crash_brings_back),
        api_test_alone(a_crash_is_recovered_under_the_limit_that_it_happened_under),
        api_test_alone(a_call_that_changes_nothing_leaves_the_disk_alone),
        api_test_alone(a_full_disk_refuses_changes_and_nothing_else),
        api_test_alone(a_log_that_cannot_grow_takes_deletions),
        api_test_alone(a_torn_tail_is_dropped_and_damage_before_it_stops_the_start),
        api_test_alone(a_salvage_copies_what_is_whole),
        api_test_alone(a_salvage_deletes_what_is_left_of_a_deletion),
        api_test_alone(the_directory_stays_near_the_size_of_the_state),
        api_test_alone(a_log_that_has_grown_is_checkpointed_and_an_upload_is_written_once),
        api_test_alone(a_checkpoint_of_a_small_change_is_small),
        api_test_alone(a_ttl_counts_the_time_that_any_daemon_has_run),
        api_test_alone(a_use_just_before_a_crash_counts),
        api_test_alone(state_that_has_no_token_is_mentioned),
    };
    allow_many_locks();
    return run_api_tests(tests);
}
