#include "daemon/checkup.h"
#include "daemon/http/replayed_reply.h"
#include "daemon/http/routes.h"
#include "daemon/http/server.h"
#include "daemon/service/rescue.h"
#include "daemon/system/device_choice.h"
#include "daemon/system/log.h"
#include "protocol/json_memory.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TICK (250 * MILLISECOND)

enum { EXIT_USAGE = 2 };

// The main thread does the housekeeping, until it is time to stop or the device fails.
static void tend(Server *server, const sigset_t *signals) {
    Backend *backend = server->service->device.backend;
    const size_t parent = server->service->options->parent;
    const struct timespec tick = clock_timespec(TICK);
    while (!backend->has_failed(backend)) {
        const int received = sigtimedwait(signals, NULL, &tick);
        if (received == SIGTERM || received == SIGINT) {
            log_line("stopping on SIG%s", sigabbrev_np(received));
            return;
        }
        if (parent != 0 && parent != (size_t)getppid()) {
            log_line("stopping, since process %zu is no longer its parent", parent);
            return;
        }
        if (received == SIGHUP || file_has_changed(&server->service->tenants_file))
            service_reload(server->service);
        tls_refresh(&server->tls, received == SIGHUP);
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
    if (status == STATUS_OK) status = service_restore(service, replayed_reply_pack);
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
    if (device_choice_open(options, &backend) != STATUS_OK) {
        log_line("error: %s", status_message());
        return STATUS_UNAVAILABLE;
    }
    Service service;
    Status status = service_open(&service, options, backend, route_count());
    if (status == STATUS_OK && options->check_state) {
        status = service_check_state(&service, options->check_state);
    } else if (status == STATUS_OK && options->salvage) {
        status = service_salvage(&service, options->salvage, replayed_reply_pack);
    } else if (status == STATUS_OK) {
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

    if (options.check_state) options.device.kind = DEVICE_CPU;
    const sigset_t signals = block_signals();
    // Nothing waits for them while a directory is checked or salvaged.
    if (options.check_state || options.salvage) pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    json_object_seed(0); // jansson's own seeding, on first use, would race
    json_watch_memory();
    footprint_configure_malloc();
    log_as_json(options.logs_json);
    if (options.check) return checkup_run(&options) ? EXIT_SUCCESS : EXIT_FAILURE;
    return serve(&options, &signals) == STATUS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
