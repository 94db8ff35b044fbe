// Drives each row of the limits table in docs/operating.md to its value, and one past it. A limit
// that has an option is scaled down by it.
#include "protocol/safetensors.h"
#include "tests/api/api.h"
#include "tests/api/bulk.h"
#include "tests/api/sample_models.h"
#include "tests/api/wire.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>
#include <zlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define RAW_PUT "PUT /v2/tensors/t?format=raw&datatype=UINT8"
// The daemon ignores what follows this, up to "}}".
#define RELU_AND_NOTE "{'inputs':{'x':[1]},'parameters':{'triton_note':"

enum { KIB = 1 << 10, MIB = 1 << 20, REQUEST_TENSORS = 65536 };

static Text scratch;

// Again, it is a restart.
static void start(const char *options) {
    api_start(format("--state-dir %s/state %s", scratch_folder, options));
}

// These return `scratch`, which the next call of either overwrites.
static const char *numbered(const char *before, const char *pattern, size_t count,
                            const char *after) {
    scratch.size = 0;
    text_append_string(&scratch, before);
    append_numbered(&scratch, pattern, count);
    text_append_string(&scratch, after);
    return scratch.data;
}

static const char *padded(const char *before, char filler, size_t size, const char *after) {
    scratch.size = 0;
    text_append_string(&scratch, before);
    pad(&scratch, filler, size - strlen(after));
    text_append_string(&scratch, after);
    return scratch.data;
}

static size_t count_in(const Reply *reply, const char *list) {
    return json_array_size(json_object_get(reply->json, list));
}

static void expect_default(const char *option, const char *value) {
    Daemon help;
    daemon_spawn(&help, "--help");
    assert_int_equal(daemon_wait(&help), 0);
    const char *entry = strstr(daemon_output(&help), format("  %s ", option));
    const char *given = entry ? strstr(entry, "(default: ") : NULL;
    if (!given || !starts_with(given, format("(default: %s)", value)))
        report_unmet("the default of %s is not %s", option, value);
    close(help.output);
}

TEST(memory) {
    start("--memory-limit 1M");
    expect(format("PUT /v2/tensors/t?datatype=UINT8&shape=%d&fill=7", MIB + 1), NULL,
           "507: --memory-limit");
    expect(format("PUT /v2/tensors/t?datatype=UINT8&shape=%d&fill=7", MIB));
    for (int run = 0; run < 2; run++) {
        expect("PUT /v2/tensors/more?datatype=UINT8", "[1]", "507: --memory-limit");
        expect_tensor_bytes("t", padded("", 7, MIB, ""), MIB);
        start("--memory-limit 1M");
    }
}

static const char *about_long_name(const char *method, size_t number, const char *query) {
    return format("%s /v2/tensors/%0255zu%s", method, number, query);
}

// Names fill it. They open again even under a lower limit, and can then be deleted.
TEST(host_memory) {
    start("--host-memory-limit 1M");
    size_t count = 0;
    while (count < MIB / 255 &&
           client_send(&client, &(Request){about_long_name("PUT", count, "?shape=0&fill=0")})
                   ->status == 200)
        count++;
    expect_answer(about_long_name("PUT", count, "?shape=0&fill=0"), NULL,
                  "507: --host-memory-limit");
    const json_int_t used = number_from("GET /v2", "host_memory", "used");
    // A small request is served even when there is no room, and counts meanwhile.
    assert_true(llabs(used - MIB) < 4L * KIB);
    start("--host-memory-limit 1M");
    expect_answer(about_long_name("PUT", count, "?shape=0&fill=0"), NULL,
                  "507: --host-memory-limit");
    start("--host-memory-limit 512K");
    for (size_t i = 0; i < count; i++) expect(about_long_name("DELETE", i, ""));
    put_tensor("t", "[1]");
}

static void put_deflated(const char *bytes, size_t size, const char *expected) {
    Bytef packed[KIB];
    uLongf packed_size = sizeof packed;
    assert_int_equal(compress(packed, &packed_size, (const Bytef *)bytes, size), Z_OK);
    expect(RAW_PUT, NULL, expected, packed, packed_size, {"Content-Encoding: deflate"});
}

TEST(body) {
    const char *bytes = padded("", 1, MIB + 1, "");
    api_start("--max-body 4K");
    for (size_t size = 4UL * KIB; size <= 4UL * KIB + 1; size++) {
        const char *expected = size == 4UL * KIB ? "{'bytes':4096}" : "413: --max-body";
        expect(RAW_PUT, NULL, expected, bytes, size);
        expect(RAW_PUT, NULL, expected, bytes, size, {"Transfer-Encoding: chunked"});
        put_deflated(bytes, size, expected);
    }
    api_start("--memory-limit 1M");
    expect(RAW_PUT, NULL, "413: --max-body", bytes, MIB + 1);
    expect(RAW_PUT, NULL, "{'bytes':1048576}", bytes, MIB);
}

TEST(json_size) {
    expect_default("--max-json", "256M");
    api_start("--max-json 4K");
    for (size_t size = 4UL * KIB; size <= 4UL * KIB + 1; size++) {
        const char *expected = size == 4UL * KIB ? NULL : "413: --max-json";
        expect("PUT /v2/tensors/t", padded("[1", ' ', size, "]"), expected);
        expect("PUT /v2/optimizers/o", padded("{'params':['t']", ' ', size, "}"), expected);
        // Binary data does not count.
        expect(
            INFER("relu"),
            padded("{'inputs':{'x':{'parameters':{'binary_data_size':4}}}", ' ', size + 4, "}abcd"),
            expected, .headers = {format("Inference-Header-Content-Length: %zu", size)});
    }
}

static const char *nested(size_t levels) {
    scratch.size = 0;
    text_append_string(&scratch, RELU_AND_NOTE);
    for (size_t i = 2; i < levels; i++) text_append_string(&scratch, "{'a':");
    text_append_string(&scratch, "[[1]]");
    pad(&scratch, '}', scratch.size + levels);
    return scratch.data;
}

TEST(json_structure) {
    api_start("");
    const size_t size = 16UL * MIB + strlen("[1]");
    const char *before = "{'inputs':{'x':[1]},'id':'";
    const Reply *reply = expect(INFER("relu"), padded(before, 'a', size, "'}"));
    assert_int_equal(json_string_length(json_object_get(reply->json, "id")),
                     size - strlen(before) - strlen("'}"));
    expect(INFER("relu"), padded(before, 'a', size + 1, "'}"), "413 too_large: 16 MiB");

    const size_t others = 5; // the request, its two members and theirs
    expect(INFER("relu"), numbered(RELU_AND_NOTE "[", "''", (1 << 20) - others, "]}}"));
    expect(INFER("relu"), numbered(RELU_AND_NOTE "[", "''", (1 << 20) - others + 1, "]}}"),
           "413 too_large: 1048576 values");

    expect(INFER("relu"), nested(32));
    expect(INFER("relu"), nested(33), "400 bad_json: 32 levels");
}

TEST(safetensors_header) {
    const uint64_t size = 100000000;
    api_start("");
    // It has more values than a request's JSON may, as does a header of 300,000 tensors.
    numbered("12345678{\"t\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1],\"ignored\":[",
             "\"\"", 1 << 20, "]}}");
    pad(&scratch, ' ', SAFETENSORS_PREFIX_SIZE + size);
    text_append_string(&scratch, "\7");
    memcpy(scratch.data, &size, sizeof size);
    expect("POST /v2/tensors", .bytes = scratch.data, .size = scratch.size);
    expect_tensor("t", "[7]");
    expect("POST /v2/tensors", NULL, "400 bad_data: 100000001", BYTES((uint64_t[]){size + 1}));
}

// Downloads it in a format, and uploads that.
static void send_back(const char *download, const char *upload) {
    const Reply *reply = expect(download);
    expect(upload, .bytes = reply->body.data, .size = reply->body.size);
}

TEST(rank) {
    const char *eight = "{'shape':[1,1,1,1,1,1,1,2],'data':[0,3]}";
    start("");
    put_tensor("t", "[[[[[[[[-1,3]]]]]]]]");
    send_back("GET /v2/tensors/t?format=npy", "PUT /v2/tensors/t");
    send_back("GET /v2/tensors?format=safetensors", "POST /v2/tensors");
    expect("PUT /v2/models/m",
           "{'inputs':[{'name':'x','datatype':'FP32','shape':[1,1,1,1,1,1,1,-1]}],"
           "'steps':[{'op':'relu','inputs':{'x':'x'}}]}");
    start("");
    expect(INFER("m"), "{'inputs':{'x':'t'}}", format("{'outputs':[%s]}", eight));
    expect("PUT /v2/tensors/t?shape=1,1,1,1,1,1,1,2", "[0,3]");
    expect("GET /v2/tensors/t", NULL, eight);
    expect("PUT /v2/tensors/t", "[[[[[[[[[1]]]]]]]]]", "400 bad_shape: 8 dimensions");
    expect("PUT /v2/tensors/t?shape=1,1,1,1,1,1,1,1,1", "[1]", "400: 8 dimensions");
    expect(INFER("reshape"), "{'inputs':{'x':'t'},'parameters':{'shape':[1,1,1,1,1,1,1,1,2]}}",
           "400: up to 8");
}

// More than one of a checkpoint's files takes.
TEST(tensors) {
    enum { COUNT = 20000 };
    expect_default("--max-tensors", "1000000");
    start("--max-tensors 20000");
    Text file = zeros_file("t", COUNT + 1, 1);
    expect_answer("POST /v2/tensors", NULL, "413: --max-tensors", file.data, file.size);
    text_free(&file);
    put_zeros("t", COUNT, 1);
    start("--max-tensors 20000");
    expect_answer("PUT /v2/tensors/more", "[1]", "507: --max-tensors");
    assert_int_equal(count_in(expect("GET /v2/tensors"), "tensors"), COUNT);
    send_back("GET /v2/tensors?format=safetensors", "POST /v2/tensors");
}

static const char *step_of(size_t gradients, size_t outputs) {
    numbered("{'parameters':{'lr':0.5},'inputs':{", "'w#':[#]", gradients, "},'outputs':[");
    append_numbered(&scratch, "'w#'", outputs);
    text_append_string(&scratch, "]}");
    return scratch.data;
}

static const char *copies_of(size_t count) {
    return numbered("{'steps':[{'op':'relu','inputs':{'x':[1]}}],'parameters':{",
                    "'store.w#':'copy#'", count, "}}");
}

TEST(request_tensors) {
    const char *step = "POST /v2/optimizers/o/step";
    api_start("");
    put_zeros("w", REQUEST_TENSORS, 1);
    expect("PUT /v2/optimizers/o",
           numbered("{'algorithm':'sgd','params':[", "'w#'", REQUEST_TENSORS, "]}"));
    expect_answer(step, step_of(REQUEST_TENSORS + 1, 0), "413 too_large: 65537 inputs");
    expect_answer(step, step_of(1, REQUEST_TENSORS + 1), "413 too_large: 65537 outputs");
    const Reply *reply = expect(step, step_of(REQUEST_TENSORS, REQUEST_TENSORS));
    assert_int_equal(count_in(reply, "outputs"), REQUEST_TENSORS);
    for (size_t i = 0; i < REQUEST_TENSORS; i++) {
        const json_t *output = json_array_get(json_object_get(reply->json, "outputs"), i);
        assert_true(json_number_value(json_array_get(json_object_get(output, "data"), 0)) ==
                    -0.5 * (double)i);
    }
    expect_answer(RUN, copies_of(REQUEST_TENSORS + 1), "413 too_large: 65537 stored outputs");
    expect(RUN, copies_of(REQUEST_TENSORS));
    expect_tensor("copy65535", "[-32767.5]");
}

TEST(optimizer) {
    enum { PARAMS = 65536, GROUPS = 4096 };
    const char *put = "PUT /v2/optimizers/o";
    start("");
    put_zeros("w", PARAMS + 1, 1);
    expect_answer(put, numbered("{'params':[", "'w#'", PARAMS + 1, "]}"), "413: 65536 parameters");
    expect_answer(put, numbered("{'groups':[", "{'params':['w#']}", GROUPS + 1, "]}"), "400: 4096");
    numbered("{'algorithm':'sgd','lr':0.5,'groups':[", "{'params':['w#']}", GROUPS - 1,
             ",{'params':[");
    for (int i = GROUPS - 1; i < PARAMS; i++)
        text_printf(&scratch, "'w%d'%s", i, i + 1 < PARAMS ? "," : "]}]}");
    expect(put, scratch.data);
    const char *step = "{'inputs':{'w65535':[1]},'parameters':{'lr.4095':1}}";
    expect("POST /v2/optimizers/o/step", step);
    send_back("GET /v2/optimizers/o/state", "PUT /v2/optimizers/o/state");
    start("");
    assert_int_equal(count_in(expect("GET /v2/optimizers/o"), "groups"), GROUPS);
    expect("POST /v2/optimizers/o/step", step, "{'parameters':{'step':2}}");
    expect_tensor("w65535", "[-2.0]");
}

// Each step adds one.
static const char *counting(size_t steps) {
    return numbered("{'outputs':['n'],'steps':[",
                    "{'op':'add','inputs':{'a':'n','b':[1]},'outputs':{'y':'n'}}", steps, "]}");
}

// It adds its inputs to "n". Each has that for its default.
static const char *summing(size_t inputs) {
    numbered("{'outputs':['n'],'inputs':[", "{'name':'x#','datatype':'FP32','shape':[1]}", inputs,
             "],'steps':[");
    append_numbered(&scratch, "{'op':'add','inputs':{'a':'n','b':'x#'},'outputs':{'y':'n'}}",
                    inputs);
    text_append_string(&scratch, "],'parameters':{");
    append_numbered(&scratch, "'input.x#':'n'", inputs);
    text_append_string(&scratch, "}}");
    return scratch.data;
}

static const char *minimizing(size_t count) {
    return numbered("{'steps':[",
                    "{'op':'minimize','inputs':{'loss':'w#'},'parameters':{'optimizer':'o#'}}",
                    count, "]}");
}

static void expect_most_minimize_steps(void) {
    for (int i = 0; i < 64; i++) {
        char definition[64];
        snprintf(definition, sizeof definition, "{'params':['w%d'],'algorithm':'sgd','lr':1}", i);
        expect(format("PUT /v2/tensors/w%d?shape=1&fill=0", i));
        expect(format("PUT /v2/optimizers/o%d", i), definition);
    }
    expect(RUN, minimizing(64), "{'parameters':{'step.o0':1,'step.o63':1}}");
    expect(RUN, minimizing(65), "413 too_large: 65 minimize steps");
}

TEST(program) {
    const char *small = "{'steps':[{'op':'relu','inputs':{'x':'n'}}]";
    start("");
    put_tensor("n", "[1]");
    expect(RUN, counting(4096), "{'outputs':[{'data':[4097]}]}");
    expect(RUN, counting(4097), "413 too_large: 4097 steps");
    expect("PUT /v2/models/long", counting(4096));
    expect("PUT /v2/models/long", counting(4097), "413 too_large: 4097 steps");
    expect("PUT /v2/models/wide", summing(1024));
    expect("PUT /v2/models/wide", summing(1025), "413 too_large: 1025 inputs");
    expect("PUT /v2/models/large", padded(small, ' ', MIB, "}"));
    expect("PUT /v2/models/large", padded(small, ' ', MIB + 1, "}"), "413 too_large: 1 MiB");
    expect_most_minimize_steps();
    start("");
    expect_tensor("w63", "[-1]");
    expect(INFER("long"), "{}", "{'outputs':[{'data':[4097]}]}");
    assert_int_equal(count_in(expect("GET /v2/models/wide"), "inputs"), 1024);
    expect(INFER("wide"), "{}", "{'outputs':[{'data':[1025]}]}");
    expect(INFER("wide"), numbered("{'inputs':{", "'x#':[2]", 1024, "}}"),
           "{'outputs':[{'data':[2049]}]}");
    assert_int_equal(expect("GET /v2/models/large/program")->body.size, MIB);
}

static const char *running_a_model(size_t times) {
    return numbered("{'inputs':{'x':[[1,2]]},'steps':[",
                    OP_WITH("model", "'x':'x'", "'y':'x'", "'name':'m'"), times, "]}");
}

TEST(model) {
    start("--durability deferred");
    load_file("m&keep=1025", scaling_file(-1), "400 bad_parameter: 1 to 1024");
    load_file("m&keep=1024", scaling_file(-1), NULL);
    expect(RUN, running_a_model(256), "{'outputs':[{'data':[1,2]}]}");
    expect(RUN, running_a_model(257), "413 too_large: 257 model steps");
    for (int i = 0; i < 1024; i++) expect(PUBLISH("m"));
    start("");
    assert_int_equal(count_in(expect("GET " MODEL("m")), "versions"), 1024);
    expect_call("m/versions/2", 2, "[-1,-2]");
}

TEST(adapter) {
    start("");
    load_file("m", scaling_file(-1), NULL);
    expect("PUT " MODEL("a"), "{'base':'m','rank':1025}", "400 bad_parameter: 1 to 1024");
    expect("PUT " MODEL("a"), "{'base':'m','alpha':1048577}", "400 bad_parameter: at most 1048576");
    expect("PUT " MODEL("a"), "{'base':'m','rank':1024,'alpha':1048576}");
    start("");
    expect_call("a", 1, "[-1,-2]");
}

static void fill_regions(void) {
    const char *key = format("/tensord-limits-%d", getpid());
    char registration[100];
    snprintf(registration, sizeof registration, "{'key':'%s','byte_size':4}", key);
    const int object = shm_open(key, O_RDWR | O_CREAT | O_EXCL, 0600);
    assert_int_equal(ftruncate(object, 4), 0);
    for (int i = 0; i <= 1024; i++)
        expect(format("POST /v2/systemsharedmemory/region/%d/register", i), registration,
               i < 1024 ? NULL : "507: 1024 shared memory regions");
    assert_int_equal(json_array_size(expect("GET /v2/systemsharedmemory/status")->json), 1024);
    expect("POST /v2/systemsharedmemory/region/0/unregister");
    expect("POST /v2/systemsharedmemory/region/1024/register", registration);
    close(object);
    shm_unlink(format("/tensord-limits-%d", getpid()));
}

TEST(programs_and_regions) {
    const char *definition = "{'steps':[{'op':'relu','inputs':{'x':[3]}}]}";
    start("--allow-shared-memory");
    const size_t built_in = json_array_size(expect("POST /v2/repository/index")->json);
    for (int i = 0; i < 4096; i++) expect(format("PUT /v2/models/%d", i), definition);
    start("--allow-shared-memory");
    assert_int_equal(json_array_size(expect("POST /v2/repository/index")->json), built_in + 4096);
    expect("PUT /v2/models/more", definition, "413 too_large: 4096 stored programs");
    expect("PUT /v2/models/4095", definition);
    expect(INFER("4095"), "{}", "{'outputs':[{'data':[3]}]}");
    fill_regions();
}

// A change whose reply has `size` bytes. Returns whether it was replayed.
static bool send_keyed(size_t key, size_t size, const char *expected) {
    const char *before = "{'inputs':{'x':[1]},'parameters':{'store.y':'t'},'id':'";
    const size_t id =
        size - strlen("{'model_name':'relu','model_version':'1','id':'','outputs':[]}");
    const Reply *reply =
        expect_answer(INFER("relu"), padded(before, 'a', strlen(before) + id + 2, "'}"), expected,
                      .headers = {format("Idempotency-Key: %zu", key)});
    if (!expected) assert_int_equal(reply->body.size, size);
    return *reply_header(reply, "Idempotent-Replayed") != '\0';
}

// The first format will always open, so this is a way to have keys of any age.
static void write_aged_keys(void) {
    const int64_t day_ago = (int64_t)time(NULL) - 24L * 3600;
    const char *state =
        format("{\"next_file\":1,\"tenants\":[{\"name\":\"default\","
               "\"idempotency_keys\":[[\"0\",\"0\",\"0\",%" PRId64 "000000000,0,\"\"],"
               "[\"1\",\"0\",\"0\",%" PRId64 "000000000,0,\"\"]]}]}\n",
               day_ago - 1, day_ago + 300);
    shell("rm -r state && mkdir state && printf '%%s\\n%%s' "
          "'{\"tensord_state_format\":1,\"xxh3\":\"%016" PRIx64 "\"}' '%s' >state/manifest.jsonl",
          (uint64_t)XXH3_64bits(state, strlen(state)), state);
}

TEST(idempotency_keys) {
    enum { KEYS = 16384, SHORT = 100, LONG = 64 * KIB, LONG_ONES = 16 * MIB / LONG };
    start("");
    for (size_t key = 0; key < KEYS; key++) assert_false(send_keyed(key, SHORT, NULL));
    start("");
    assert_true(send_keyed(0, SHORT, NULL));
    assert_false(send_keyed(KEYS, LONG + 1, NULL));
    send_keyed(KEYS, LONG + 1, "409 already_applied");
    assert_true(send_keyed(1, SHORT, NULL));
    assert_false(send_keyed(0, SHORT, NULL));

    // Their headers count too, so the last of these would not fit.
    for (size_t i = 1; i < LONG_ONES; i++) assert_false(send_keyed(KEYS + i, LONG, NULL));
    start("");
    assert_true(send_keyed(KEYS + 1, LONG, NULL));
    assert_false(send_keyed(KEYS + LONG_ONES, LONG, NULL));
    send_keyed(KEYS + 1, LONG, "409 already_applied");
    assert_true(send_keyed(KEYS + 2, LONG, NULL));

    api_stop();
    write_aged_keys();
    start("");
    assert_false(send_keyed(0, SHORT, NULL));
    send_keyed(1, SHORT, "409 key_reused");
}

// The last one's token is "last".
static void write_tenants(size_t count) {
    FILE *file = fopen(format("%s/tenants", scratch_folder), "we");
    if (!file) fail_test("cannot write the tenants");
    fputs("{\"tenants\":[", file);
    for (size_t i = 1; i < count; i++)
        fprintf(file, "{\"name\":\"%zu\",\"token_sha256\":\"%064zx\"},", i, i);
    fprintf(file, "{\"name\":\"last\",\"token_sha256\":\"%.64s\"}]}",
            shell("printf last | sha256sum"));
    fclose(file);
}

TEST(tenants) {
    write_tenants(4096);
    client.token = "last";
    start(format("--tenants %s/tenants", scratch_folder));
    put_tensor("t", "[1]");
    start(format("--tenants %s/tenants", scratch_folder));
    write_tenants(4097);
    daemon_signal(&tensord, SIGHUP);
    daemon_await_output(&tensord, "up to 4096");
    expect_tensor("t", "[1]");
}

static int status_of(const char *line) {
    const int socket = wire_request(line, "");
    const int status = wire_status(socket);
    close(socket);
    return status;
}

static void finish_upload(int socket, const char *rest) {
    wire_send(socket, rest, strlen(rest));
    assert_int_equal(wire_status(socket), 200);
    close(socket);
}

TEST(connections) {
    int uploads[8];
    expect_default("--max-connections", "1024");
    api_start("--max-connections 8");
    for (size_t i = 0; i < COUNT_OF(uploads); i++)
        uploads[i] = wire_start_upload("PUT /v2/tensors/t", "", strlen("[1]"));
    assert_int_equal(status_of("GET /v2"), 503);
    assert_int_equal(status_of("GET /v2/health/ready"), 200);
    for (size_t i = 0; i < COUNT_OF(uploads); i++) finish_upload(uploads[i], "[1]");
    eventually("GET /v2");
}

static void expect_end(int socket, int status) {
    assert_int_equal(wire_status(socket), status);
    close(socket);
}

static void expect_closed_when_idle(int socket) {
    char byte = 0;
    assert_int_equal(recv(socket, &byte, 1, 0), 0);
    close(socket);
}

// Each wait is made twice at once: one ends after a third of the limit, and one never does.
TEST(timeouts) {
    enum { BYTES = 32 * MIB };
    static const char head[] = "GET /v2/health/ready HTTP/1.1\r\nHost: 127.0.0.1\r\n";
    expect_default("--header-timeout", "30");
    expect_default("--body-timeout", "60");
    expect_default("--reply-timeout", "60");
    expect_default("--idle-timeout", "300");
    api_start("--header-timeout 3 --body-timeout 3 --reply-timeout 3 --idle-timeout 3");
    expect(format("PUT /v2/tensors/large?datatype=UINT8&shape=%d&fill=0", BYTES));
    struct {
        int headers, body, reply, idle;
    } waits[2];
    for (size_t i = 0; i < COUNT_OF(waits); i++) {
        waits[i].headers = wire_connect();
        wire_send(waits[i].headers, head, strlen(head));
        waits[i].body = wire_start_upload("PUT /v2/tensors/t?shape=0", "", strlen("[]"));
        waits[i].reply = wire_request("GET /v2/tensors/large?format=raw", "");
        assert_int_equal(wire_status(waits[i].reply), 200);
        waits[i].idle = wire_request("HEAD /v2/tensors/large?format=raw", "");
        assert_int_equal(wire_status(waits[i].idle), 200);
    }
    // A body that keeps up its speed may take longer than the limit, and a trickle may not.
    const int steady = wire_start_upload(RAW_PUT, "", 40UL * 16 * KIB);
    const int trickle = wire_start_upload(RAW_PUT, "", MIB);
    padded("", 0, BYTES, "");
    for (int tenth = 0; tenth < 40; tenth++) {
        if (tenth == 10) {
            finish_upload(waits[0].headers, "\r\n");
            finish_upload(waits[0].body, "[]");
            finish_upload(waits[0].idle, format("%s\r\n", head));
            wire_receive(waits[0].reply, scratch.data, BYTES);
            close(waits[0].reply);
        }
        wire_send(steady, scratch.data, 16UL * KIB);
        if (poll(&(struct pollfd){trickle, POLLIN}, 1, 0) == 0) send(trickle, "", 1, MSG_NOSIGNAL);
        usleep(100000);
    }
    expect_end(steady, 200);
    expect_end(trickle, 408);
    expect_end(waits[1].headers, 408);
    expect_end(waits[1].body, 408);
    expect_closed_when_idle(waits[1].idle);
    expect("DELETE /v2/tensors/large");
    expect("DELETE /v2/tensors/t");
    eventually("GET /v2", NULL, "{'memory':{'used':0}}");
    assert_true(recv(waits[1].reply, scratch.data, BYTES, MSG_WAITALL) < BYTES);
    close(waits[1].reply);
}

// The table's first two columns, and the test of each row. Rows that share one are neighbours.
static const struct {
    const char *text;
    struct CMUnitTest test;
} rows[] = {
    {"[memory](#memory) | 90% of the device's, or of the cgroup's", api_test_alone(memory)},
    {"[host memory](#memory) | 80% of the cgroup's", api_test_alone(host_memory)},
    {"a body, also once inflated | the memory limit", api_test_alone(body)},
    {"JSON | 256 MiB", api_test_alone(json_size)},
    {"JSON apart from its arrays of numbers | 16 MiB, 2²⁰ values, 32 levels",
     api_test_alone(json_structure)},
    {"a safetensors header | 100,000,000 bytes", api_test_alone(safetensors_header)},
    {"rank | 8", api_test_alone(rank)},
    {"a tenant's tensors | 1,000,000", api_test_alone(tensors)},
    {"tensors in a request | 65,536 each of inputs, listed outputs and stores",
     api_test_alone(request_tensors)},
    {"an optimizer | 65,536 parameters, 4,096 groups", api_test_alone(optimizer)},
    {"a program | 4,096 steps, 64 of them `minimize`; if stored, 1,024 inputs and 1 MiB",
     api_test_alone(program)},
    {"a [model](models.md) | 1,024 versions kept; 256 steps of a program may run one",
     api_test_alone(model)},
    {"an [adapter](models.md#adapters) | a `rank` of 1,024, and an `alpha` of 2²⁰",
     api_test_alone(adapter)},
    {"a tenant's stored programs and models; shared regions | 4,096; 1,024",
     api_test_alone(programs_and_regions)},
    {"a tenant's idempotency keys | 16,384, for 24 hours; replies up to 64 KiB, and 16 MiB in all",
     api_test_alone(idempotency_keys)},
    {"tenants | 4,096", api_test_alone(tenants)},
    {"connections | 1,024 that [hold a place](#connections); beyond that, probes are answered and "
     "tenants get 503",
     api_test_alone(connections)},
    {"headers | 30 s", api_test_alone(timeouts)},
    {"a body or a reply that stalls, or is under 64 KiB/s | 60 s", api_test_alone(timeouts)},
    {"an idle connection | 300 s", api_test_alone(timeouts)},
};

TEST(the_table_has_these_rows_and_no_others) {
    char *folder = realpath(test_data_folder(), NULL);
    const char *line = shell(
        "sed -n '/^| | limit | option |/,/^$/p' %s/../docs/operating.md | tail -n +3", folder);
    free(folder);
    size_t count = 0;
    for (; *line == '|'; line = strchr(line, '\n') + 1, count++) {
        bool is_covered = false;
        for (size_t i = 0; i < COUNT_OF(rows); i++)
            is_covered |= starts_with(line, format("| %s |", rows[i].text));
        if (!is_covered) report_unmet("no test has the row %.*s", (int)strcspn(line, "\n"), line);
    }
    assert_int_equal(count, COUNT_OF(rows));
}

int main(void) {
    allow_many_locks();
    struct CMUnitTest tests[1 + COUNT_OF(rows)] = {
        api_test_alone(the_table_has_these_rows_and_no_others)};
    size_t count = 1;
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (rows[i].test.test_func != tests[count - 1].test_func) tests[count++] = rows[i].test;
    const int failed = api_run(tests, count);
    text_free(&scratch);
    return failed;
}
