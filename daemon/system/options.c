#include "daemon/system/options.h"

#include "daemon/system/state_path.h"
#include "protocol/name.h"
#include "protocol/number_text.h"
#include "protocol/text.h"
#include "protocol/util.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { LARGEST_COUNT = 100000000, LARGEST_DEVICE_INDEX = 1023, MOST_THREADS = 1024 };

static Status read_text(const char *text, void *field) {
    *(const char **)field = *text ? text : NULL;
    return STATUS_OK;
}

static Status read_flag(const char *text, void *field) {
    static const char *const words[] = {"0", "1", "false", "true", "no", "yes", "off", "on"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcasecmp(text, words[i]) != 0) continue;
        *(bool *)field = i % 2;
        return STATUS_OK;
    }
    return fail(STATUS_BAD_PARAMETER, "\"%s\" is neither true nor false", text);
}

static bool is_number_up_to(const char *text, uint64_t largest, uint64_t *number) {
    const char *end = text + strlen(text);
    return number_parse_uint64(text, end, number) == end && *number <= largest;
}

static Status read_count(const char *text, void *field) {
    if (is_number_up_to(text, LARGEST_COUNT, field)) return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "\"%s\" is not a whole number up to %d", text, LARGEST_COUNT);
}

static Status read_positive_count(const char *text, void *field) {
    TRY(read_count(text, field));
    return *(size_t *)field > 0 ? STATUS_OK : fail(STATUS_BAD_PARAMETER, "it must be at least 1");
}

static Status read_thread_count(const char *text, void *field) {
    TRY(read_positive_count(text, field));
    return *(size_t *)field <= MOST_THREADS
               ? STATUS_OK
               : fail(STATUS_BAD_PARAMETER, "it must be at most %d", MOST_THREADS);
}

Status size_parse(const char *text, size_t *bytes) {
    static const char suffixes[] = "KMG";
    uint64_t size = 0;
    const char *rest = number_parse_uint64(text, text + strlen(text), &size);
    const char *suffix = rest && *rest ? strchr(suffixes, toupper((unsigned char)*rest)) : NULL;
    const long shift = suffix ? 10 * (suffix - suffixes + 1) : 0;
    if (!rest || rest[suffix != NULL] != '\0' || size == 0 || size > (uint64_t)INT64_MAX >> shift)
        return fail(STATUS_BAD_PARAMETER, "\"%s\" is not a size such as 4096, 512M or 2G", text);
    *bytes = size << shift;
    return STATUS_OK;
}

static Status read_size(const char *text, void *field) {
    return size_parse(text, field);
}

static Status read_mode(const char *text, void *field) {
    const unsigned long mode = text[strspn(text, "01234567")] ? 0 : strtoul(text, NULL, 8);
    *(unsigned *)field = (unsigned)mode;
    if (mode > 0 && mode <= 0777) return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "\"%s\" is not an octal mode such as 660", text);
}

static Status read_device(const char *text, void *field) {
    DeviceChoice *choice = field;
    uint64_t index = 0;
    if (strcmp(text, "auto") == 0)
        *choice = (DeviceChoice){DEVICE_AUTO};
    else if (strcmp(text, "cpu") == 0)
        *choice = (DeviceChoice){DEVICE_CPU};
    else if (strcmp(text, "cuda") == 0 || (strncmp(text, "cuda:", 5) == 0 &&
                                           is_number_up_to(text + 5, LARGEST_DEVICE_INDEX, &index)))
        *choice = (DeviceChoice){DEVICE_CUDA, (int)index};
    else
        return fail(STATUS_BAD_PARAMETER, "\"%s\" is not auto, cpu, cuda or cuda:N", text);
    return STATUS_OK;
}

static Status read_fusion(const char *text, void *field) {
    static const char *const words[] = {
        [FUSE_LARGE] = "on", [FUSE_ALWAYS] = "always", [FUSE_NEVER] = "off"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcmp(text, words[i]) != 0) continue;
        *(FusionPolicy *)field = (FusionPolicy)i;
        return STATUS_OK;
    }
    return fail(STATUS_BAD_PARAMETER, "\"%s\" is not on, off or always", text);
}

static Status read_log_format(const char *text, void *field) {
    *(bool *)field = strcmp(text, "json") == 0;
    if (*(bool *)field || strcmp(text, "text") == 0) return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "\"%s\" is neither text nor json", text);
}

Status durability_parse(const char *text, bool *defers) {
    *defers = strcasecmp(text, "deferred") == 0;
    if (*defers || strcasecmp(text, "sync") == 0) return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "\"%.64s\" is neither sync nor deferred", text);
}

static Status read_durability(const char *text, void *field) {
    return durability_parse(text, field);
}

// A variable cannot be repeated, so commas separate addresses too.
static Status read_addresses(const char *text, void *field) {
    Addresses *addresses = field;
    for (const char *at = text;; at++) {
        const size_t length = strcspn(at, ",");
        if (addresses->count == MAX_LISTENERS || length >= MAX_ADDRESS)
            return fail(STATUS_BAD_PARAMETER, "there can be %d addresses of under %d bytes",
                        MAX_LISTENERS, MAX_ADDRESS);
        memcpy(addresses->items[addresses->count++], at, length);
        at += length;
        if (*at == '\0') return STATUS_OK;
    }
}

typedef struct {
    const char *name;
    const char *argument; // NULL: a flag
    const char *fallback;
    Status (*read)(const char *text, void *field);
    size_t field;
    const char *meaning;
} Option;

#define FIELD(name) offsetof(Options, name)

static const Option table[] = {
    {"listen", "ADDRESS", "127.0.0.1:8000", read_addresses, FIELD(listen),
     "HOST:PORT or unix:PATH; may be repeated; port 0 picks a free one"},
    {"socket-mode", "MODE", NULL, read_mode, FIELD(socket_mode),
     "of a unix:PATH: 660 lets the group connect, and 666 anyone (default: from the umask)"},
    {"device", "DEVICE", "auto", read_device, FIELD(device),
     "auto, cpu, cuda or cuda:N; auto takes the CPU only if there is no GPU"},
    {"state-dir", "DIR", NULL, read_text, FIELD(state_dir),
     "keep the state here (default: tensord/ADDRESS under $XDG_STATE_HOME or ~/.local/state)"},
    {"ephemeral", NULL, NULL, read_flag, FIELD(ephemeral),
     "keep the state in memory only; port 0 with no --state-dir implies it"},
    {"durability", "KIND", "sync", read_durability, FIELD(defers),
     "sync: a change is on disk before its reply; deferred: it waits for the next checkpoint"},
    {"checkpoint-interval", "SECONDS", "60", read_count, FIELD(checkpoint_interval),
     "checkpoint this often, if anything has changed; 0: only when the log has grown"},
    {"replay-anyway", NULL, NULL, read_flag, FIELD(replay_anyway),
     "after a crash, replay computations that another build, device or library made"},
    {"check-state", "DIR", NULL, read_text, FIELD(check_state),
     "verify this state directory and exit"},
    {"salvage", "DIR", NULL, read_text, FIELD(salvage),
     "copy all that is whole in this state directory to a new --state-dir, and exit"},
    {"model-repository", "DIR", NULL, read_text, FIELD(model_repository),
     "serve each DIR/NAME/VERSION/model.onnx, as Triton does"},
    {"memory-limit", "SIZE", NULL, read_size, FIELD(memory_limit),
     "for tensors, optimizer state and scratch (default: 90% of the device's memory)"},
    {"host-memory-limit", "SIZE", NULL, read_size, FIELD(host_memory_limit),
     "for names, JSON, bodies and replies, and on the CPU for tensors too (default: 80% of the "
     "cgroup's memory, or 32M more than --memory-limit)"},
    {"max-body", "SIZE", NULL, read_size, FIELD(max_body),
     "the largest request body (default: the memory limit)"},
    {"max-json", "SIZE", "256M", read_size, FIELD(max_json), "the largest JSON in a request"},
    {"max-connections", "COUNT", "1024", read_positive_count, FIELD(max_connections),
     "beyond this, only the health probes are answered"},
    {"max-queue", "COUNT", "1024", read_positive_count, FIELD(max_queue),
     "the most calls that a tenant may have waiting for the device"},
    {"max-tensors", "COUNT", "1000000", read_positive_count, FIELD(max_tensors),
     "the most that a tenant may have"},
    {"header-timeout", "SECONDS", "30", read_positive_count, FIELD(header_timeout),
     "for a request's headers"},
    {"body-timeout", "SECONDS", "60", read_positive_count, FIELD(body_timeout),
     "for a body to stall, or to fall behind 64 KiB a second"},
    {"reply-timeout", "SECONDS", "60", read_positive_count, FIELD(reply_timeout),
     "the same for a reply"},
    {"idle-timeout", "SECONDS", "300", read_positive_count, FIELD(idle_timeout),
     "for a connection between requests"},
    {"drain-timeout", "SECONDS", "10", read_count, FIELD(drain_timeout),
     "on SIGTERM, how long transfers and short calls may still take"},
    {"parent", "PID", NULL, read_positive_count, FIELD(parent),
     "stop, as on SIGTERM, once this process is no longer the daemon's parent"},
    {"metrics-listen", "HOST:PORT", NULL, read_text, FIELD(metrics_listen),
     "serve the health probes and /metrics, and nothing else, here too"},
    {"tenants", "FILE", NULL, read_text, FIELD(tenants),
     "require the tokens that this JSON file lists; it is read again when it changes"},
    {"tls-cert", "FILE", NULL, read_text, FIELD(tls_cert),
     "a PEM certificate chain, for the TCP addresses of --listen; read again when it changes"},
    {"tls-key", "FILE", NULL, read_text, FIELD(tls_key), "its PEM key"},
    {"no-auth", NULL, NULL, read_flag, FIELD(no_auth),
     "allow listening beyond loopback: anyone who can connect can then do anything"},
    {"allow-shared-memory", NULL, NULL, read_flag, FIELD(allow_shared_memory),
     "shared memory and CUDA IPC, for clients on a Unix socket or on loopback"},
    {"threads", "COUNT", NULL, read_thread_count, FIELD(threads),
     "for the CPU back end (default: one for each core that it may use)"},
    {"cpu-instructions", "SET", NULL, read_text, FIELD(cpu_instructions),
     "avx512, avx2 or portable (default: the best that this processor runs)"},
    {"slow-request", "MILLISECONDS", "1000", read_count, FIELD(slow_request),
     "log where the time went of each call that takes longer; 0: none"},
    {"fusion", "WHEN", "on", read_fusion, FIELD(fusion),
     "on: optimise and fuse programs that have a tensor of 1,024 elements; always; or off"},
    {"kernel-cache", "DIR", NULL, read_text, FIELD(kernel_cache),
     "keep a GPU's compiled kernels here (default: tensord under $XDG_CACHE_HOME or ~/.cache)"},
    {"log-format", "FORMAT", "text", read_log_format, FIELD(logs_json), "text or json"},
    {"check", NULL, NULL, read_flag, FIELD(check),
     "say what a start would find and what to install, and exit"},
    {"help", NULL, NULL, read_flag, FIELD(help), "print this and exit"},
    {"version", NULL, NULL, read_flag, FIELD(version), "print the version and exit"},
};

static Status set(Options *options, const Option *option, const char *source, const char *text) {
    const Status status = option->read(text, (char *)options + option->field);
    if (status != STATUS_OK) status_prefix_message("%s: ", source);
    return status;
}

static Status find_option(const char *word, const Option **option) {
    const size_t length = strcspn(word, "=");
    for (*option = table; strncmp(word, "--", 2) == 0 && *option < table + COUNT_OF(table);
         ++*option)
        if (strlen((*option)->name) == length - 2 &&
            strncmp((*option)->name, word + 2, length - 2) == 0)
            return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "unknown option \"%s\"; --help lists the options", word);
}

static Status read_arguments(Options *options, char **words, char **end, bool *given) {
    for (; words < end; words++) {
        const char *word = *words;
        const Option *option = NULL;
        TRY(find_option(word, &option));
        const char *value = strchr(word, '=') ? strchr(word, '=') + 1 : NULL;
        if (!value && option->argument && words + 1 == end)
            return fail(STATUS_BAD_PARAMETER, "%s needs a value: %s", word, option->argument);
        if (!value) value = option->argument ? *++words : "true";
        TRY(set(options, option, word, value));
        given[option - table] = true;
    }
    return STATUS_OK;
}

static Status read_variable(Options *options, const Option *option) {
    // Deployments often name a release in TENSORD_VERSION.
    if (option->field == FIELD(help) || option->field == FIELD(version) ||
        option->field == FIELD(check) || option->field == FIELD(check_state) ||
        option->field == FIELD(salvage))
        return STATUS_OK;
    char variable[64];
    snprintf(variable, sizeof variable, "TENSORD_%s", option->name);
    for (char *at = variable; *at; at++) *at = (char)(*at == '-' ? '_' : toupper(*at));
    const char *text = getenv(variable); // NOLINT(concurrency-mt-unsafe): there are no threads yet
    if (!text || !*text) text = option->fallback;
    return text ? set(options, option, variable, text) : STATUS_OK;
}

static bool is_given(const bool *given, size_t field) {
    size_t i = 0;
    while (table[i].field != field) i++;
    return given[i];
}

// An image sets TENSORD_STATE_DIR, so of two variables, TENSORD_EPHEMERAL wins.
static Status choose_state_dir(Options *options, const bool *given) {
    const bool names_one = options->state_dir && is_given(given, FIELD(state_dir));
    if (names_one && options->ephemeral && is_given(given, FIELD(ephemeral)))
        return fail(STATUS_BAD_PARAMETER, "--state-dir and --ephemeral contradict each other");
    if (options->salvage && !names_one)
        return fail(STATUS_BAD_PARAMETER, "--salvage needs a new --state-dir to copy into");
    if (options->salvage && path_lies_in(options->state_dir, options->salvage))
        return fail(STATUS_BAD_PARAMETER, "--state-dir must lie outside what --salvage reads");
    const char *address = options->listen.items[0];
    const char *port = starts_with(address, "unix:") ? NULL : strrchr(address, ':');
    const bool has_any_port = port && port[1 + strspn(port + 1, "0")] == '\0';
    options->ephemeral = options->check_state || options->help || options->version ||
                         (options->ephemeral && !names_one) ||
                         (!options->state_dir && has_any_port);
    if (options->ephemeral) options->state_dir = NULL;
    if (options->ephemeral || options->state_dir) return STATUS_OK;
    options->state_dir = options->default_state_dir;
    return default_state_path(address, options->default_state_dir);
}

Status options_parse(Options *options, int argc, char **argv) {
    *options = (Options){0};
    bool given[COUNT_OF(table)] = {0};
    TRY(read_arguments(options, argv + 1, argv + argc, given));
    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (!given[i]) TRY(read_variable(options, &table[i]));
    if (!options->tls_cert != !options->tls_key)
        return fail(STATUS_BAD_PARAMETER, "--tls-cert and --tls-key go together");
    if (options->tenants && options->no_auth)
        return fail(STATUS_BAD_PARAMETER, "--tenants and --no-auth contradict each other");
    if (!options->kernel_cache)
        options->kernel_cache = default_cache_path(options->default_kernel_cache);
    return choose_state_dir(options, given);
}

void options_print_help(FILE *file) {
    fputs("Usage: tensord [OPTION]...\n"
          "Serves ONNX models, tensors, losses, activations and optimizers from one GPU over "
          "HTTP.\n\n",
          file);
    for (const Option *option = table; option < table + COUNT_OF(table); option++) {
        fprintf(file, "  --%s %s\n      %s", option->name, option->argument ? option->argument : "",
                option->meaning);
        if (option->fallback) fprintf(file, " (default: %s)", option->fallback);
        fputs("\n", file);
    }
    fputs("\nEach option is also an environment variable, such as TENSORD_MEMORY_LIMIT.\n"
          "Sizes take K, M or G, powers of 1024.\n",
          file);
}
