#include "daemon/http/routes.h"
#include "daemon/http/server.h"
#include "daemon/system/log.h"
#include "protocol/json_memory.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define TICK (250 * MILLISECOND)

enum { EXIT_USAGE = 2 };

static Status open_backend(const Options *options, Backend **backend) {
    const DeviceChoice choice = options->device;
    if (choice.kind != DEVICE_CPU) {
        const Status status = cuda_backend_open(choice.index, backend);
        if (status != STATUS_OK) status_prefix_message("no usable GPU: ");
        if (status == STATUS_OK || choice.kind == DEVICE_CUDA) return status;
        log_line("choosing the CPU, since there is %s", status_message());
    }
    const CpuOptions cpu = {options->cpu_instructions, (unsigned)options->threads};
    return cpu_backend_open(&cpu, backend);
}

// The main thread does the housekeeping, until a signal or a fatal device error.
static void tend(Server *server, const sigset_t *signals) {
    Backend *backend = server->service->device.backend;
    const struct timespec tick = clock_timespec(TICK);
    while (!backend->has_failed(backend)) {
        const int received = sigtimedwait(signals, NULL, &tick);
        if (received == SIGTERM || received == SIGINT) {
            log_line("stopping on SIG%s", sigabbrev_np(received));
            return;
        }
        if (received == SIGHUP) service_reload(server->service);
        service_tend(server->service);
        connections_enforce_deadlines(&server->connections);
    }
}

static void announce(const Server *server) {
    const Listener *first = &server->endpoints[0].listener;
    log_line("ready. Try: curl %s%s%s/v2/models/relu/infer -d '{\"inputs\":{\"x\":[-1,2]}}'%s",
             first->path ? "--unix-socket " : "", first->path ? first->path : first->url,
             first->path ? " http://localhost" : "",
             server->service->options->tenants ? " -H \"Authorization: Bearer $TENSORD_TOKEN\""
                                               : "");
}

static Status listen_until_stopped(Service *service, const sigset_t *signals) {
    Server server;
    Status status = server_start(&server, service);
    if (status == STATUS_OK) status = service_restore(service);
    if (status == STATUS_OK) {
        announce(&server);
        tend(&server, signals);
        status = service_drain(service);
    }
    server_stop(&server);
    return status;
}

static Status serve(const Options *options, const sigset_t *signals) {
    Backend *backend = NULL;
    if (open_backend(options, &backend) != STATUS_OK) {
        log_line("error: %s", status_message());
        return STATUS_UNAVAILABLE;
    }
    Service service;
    Status status = service_open(&service, options, backend, route_count());
    if (status == STATUS_OK) {
        log_line("tensord " TENSORD_VERSION
                 " on %s (%s), with a memory limit of %zu MiB, and %zu MiB on the host",
                 backend->name, backend->description, service.device.memory_limit >> 20,
                 service.device.host_limit >> 20);
        status = listen_until_stopped(&service, signals);
    }
    // Closing may leave messages of its own.
    if (status != STATUS_OK) log_line("error: %s", status_message());
    service_close(&service);
    backend->close(backend);
    return status;
}

// Before any thread starts, so that all of them inherit it.
static sigset_t block_signals(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    return signals;
}

int main(int argc, char **argv) {
    Options options;
    if (options_parse(&options, argc, argv) != STATUS_OK) {
        fprintf(stderr, "tensord: %s\n", status_message());
        return EXIT_USAGE;
    }
    if (options.help) options_print_help(stdout);
    if (options.version) puts("tensord " TENSORD_VERSION);
    if (options.help || options.version) return EXIT_SUCCESS;

    const sigset_t signals = block_signals();
    json_object_seed(0); // jansson's own seeding, on first use, would race
    json_watch_memory();
    footprint_configure_malloc();
    log_as_json(options.logs_json);
    return serve(&options, &signals) == STATUS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
