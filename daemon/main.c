#include "daemon/http/server.h"
#include "daemon/log.h"
#include "daemon/store/resident.h"

#include <jansson.h>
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
static Status tend(Service *service, const sigset_t *signals) {
    Backend *backend = service->device.backend;
    const struct timespec tick = clock_timespec(TICK);
    while (!backend->has_failed(backend)) {
        const int received = sigtimedwait(signals, NULL, &tick);
        if (received == SIGTERM || received == SIGINT) {
            log_line("stopping on SIG%s", sigabbrev_np(received));
            return STATUS_OK;
        }
        residents_expire(&service->account.tenant);
        device_trim_if_idle(&service->device);
    }
    return fail(STATUS_DEVICE_FAILED, "the device has failed, and only a new process can use it");
}

static Status listen_until_stopped(Service *service, const sigset_t *signals) {
    Server server;
    Status status = server_start(&server, service);
    if (status == STATUS_OK) {
        status = tend(service, signals);
        service_drain(service);
    }
    server_stop(&server);
    return status;
}

static Status serve(const Options *options, const sigset_t *signals) {
    Backend *backend = NULL;
    TRY(open_backend(options, &backend));
    Service service;
    Status status = service_open(&service, options, backend);
    if (status == STATUS_OK) {
        log_line("tensord " TENSORD_VERSION " on %s (%s), with a memory limit of %zu MiB",
                 backend->name, backend->description, service.account.tenant.memory_limit >> 20);
        log_line("tensors and optimizers are kept in memory only, and end with this process");
        status = listen_until_stopped(&service, signals);
    }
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
    if (serve(&options, &signals) == STATUS_OK) return EXIT_SUCCESS;
    log_line("error: %s", status_message());
    return EXIT_FAILURE;
}
