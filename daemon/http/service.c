#include "daemon/http/service.h"

#include "daemon/http/routes.h"

#include <stdlib.h>

Status service_open(Service *service, const Options *options, Backend *backend) {
    const size_t memory_limit =
        options->memory_limit ? options->memory_limit : backend->memory_bytes / 10 * 9;
    *service = (Service){.options = options,
                         .max_body = options->max_body ? options->max_body : memory_limit};
    Account *account = &service->account;
    tenant_init(&account->tenant, "default", &service->device, memory_limit);
    TRY(device_open(&service->device, backend));
    TRY(models_create(&service->models));
    account->statistics = calloc(service->models.count, sizeof *account->statistics);
    account->traffic.routes = calloc(route_count(), sizeof *account->traffic.routes);
    return account->statistics && account->traffic.routes ? STATUS_OK : fail_out_of_host_memory();
}

void service_drain(Service *service) {
    service->is_draining = true;
    tenant_release_waiters(&service->account.tenant);
    const Nanoseconds timeout = (Nanoseconds)service->options->drain_timeout * SECOND;
    const Nanoseconds deadline = clock_now() + timeout;
    while (service->requests_in_flight > 0 && clock_now() < deadline) clock_sleep(MILLISECOND);
}

void service_close(Service *service) {
    free(service->account.traffic.routes);
    free(service->account.statistics);
    tenant_destroy(&service->account.tenant);
    models_free(&service->models);
    device_close(&service->device);
}
