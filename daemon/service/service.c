#include "daemon/service/service.h"

#include "daemon/service/examining.h"
#include "daemon/service/models.h"
#include "daemon/service/regions.h"
#include "daemon/service/repository.h"
#include "daemon/store/transaction.h"
#include "daemon/system/log.h"
#include "kernels/cpu/limits.h"

#include <inttypes.h>

static Tenant *next_tenant(void *accounts, const Tenant *previous) {
    Account *next = previous ? ((const Account *)previous)->next : ((Accounts *)accounts)->first;
    return next ? &next->tenant : NULL;
}

static Status provide_tenant(void *accounts, const char *name, Tenant **tenant) {
    Account *account = NULL;
    TRY(accounts_provide(accounts, name, &account));
    *tenant = &account->tenant;
    return STATUS_OK;
}

Roster service_roster(Service *service) {
    return (Roster){&service->accounts, next_tenant, provide_tenant};
}

static Status open_state(Service *service) {
    const Options *options = service->options;
    const Status status =
        checkpointer_open(options->state_dir, &service->device, service_roster(service),
                          options->replay_anyway, &service->checkpointer);
    const bool cannot_be_had = status == STATUS_STORAGE_FAILED || status == STATUS_DISK_FULL;
    if (cannot_be_had)
        status_prefix_message("give a --state-dir that can be written, or --ephemeral to keep "
                              "nothing: ");
    return status;
}

// Otherwise it would take memory, and nobody would know why.
static void report_unreachable_state(const Service *service) {
    const Accounts *accounts = &service->accounts;
    for (const Account *account = accounts->first; account; account = account->next) {
        const Tenant *tenant = &account->tenant;
        // Only one that the file lists has a share of the connections.
        if (account == accounts->anonymous || account->max_connections > 0 ||
            tenant->tensor_count + tenant->model_count == 0)
            continue;
        log_line("tenant \"%s\" has %zu tensors in %zu bytes and %zu programs, and no token. To "
                 "use or delete them, add the entry that \"tensorctl token %s\" makes to --tenants",
                 tenant->name, (size_t)tenant->tensor_count, (size_t)tenant->memory_used,
                 (size_t)tenant->model_count, tenant->name);
    }
}

static size_t choose_host_limit(const Options *options, const Backend *backend) {
    enum { PROCESS_BYTES = 100 << 20 };
    if (options->host_memory_limit) return options->host_memory_limit;
    // The process stays within 1.25 times its limit, and what it needs for itself.
    const size_t usable = usable_memory("");
    const size_t safe = (usable - min_size(PROCESS_BYTES, usable / 2)) / 5 * 4;
    if (!options->memory_limit) return safe;
    // On the CPU, --memory-limit has already said how much of the host to take.
    return min_size(options->memory_limit + HOST_HEADROOM, backend->is_host ? usable : safe);
}

Status service_open(Service *service, const Options *options, Backend *backend,
                    size_t route_count) {
    const size_t memory_limit =
        options->memory_limit ? options->memory_limit : backend->memory_bytes / 10 * 9;
    *service = (Service){.options = options,
                         .max_body = options->max_body ? options->max_body : memory_limit,
                         .is_restored = !options->state_dir && !options->model_repository};
    TRY(device_open(&service->device, backend));
    service->device.memory_limit = memory_limit;
    service->device.host_limit = choose_host_limit(options, backend);
    service->device.scheduler.most_waiting = options->max_queue;
    service->device.tensor_limit = options->max_tensors;
    Accounts *accounts = &service->accounts;
    TRY(accounts_open(accounts, &service->device, route_count, options->tenants != NULL));
    service->tenants_file = file_watch(options->tenants);
    if (options->tenants) TRY(accounts_load(accounts, options->tenants, options->max_connections));
    if (options->state_dir) TRY(open_state(service));
    snprintf(service->epoch, sizeof service->epoch, "%016" PRIx64,
             service->checkpointer ? checkpointer_epoch(service->checkpointer) : random_epoch());
    return STATUS_OK;
}

// No request is admitted yet, so the tables stand still. STATUS_CONFLICT is for what is unloaded.
static void examine_models(Tenant *tenant) {
    models_examine_restored(tenant);
    for (const Slot *slot = tenant->models.slots; slot; slot = slot->hh.next) {
        const Model *model = ((const ModelSlot *)slot)->model;
        const Status status =
            model ? model_check_ready(tenant, slot->name, NEWEST_VERSION) : STATUS_OK;
        if (status != STATUS_OK && status != STATUS_CONFLICT)
            log_line("%s \"%s\" of tenant \"%s\" cannot be called until it is mended: %s",
                     model->program ? "stored program" : "model", slot->name, tenant->name,
                     status_message());
    }
}

static Status restore_state(Service *service, ReplyPacker *packer) {
    const Options *options = service->options;
    if (!service->checkpointer) {
        log_line("this daemon is ephemeral: everything is kept in memory only, and ends with it");
        return housekeeper_start(&service->housekeeper, &service->accounts);
    }
    const Nanoseconds start = clock_now();
    service->device.is_restoring = true;
    TRY(checkpointer_restore(service->checkpointer, replayer_with(&packer),
                             (Nanoseconds)options->checkpoint_interval * SECOND));
    for (Account *account = service->accounts.first; account; account = account->next)
        examine_models(&account->tenant);
    service->device.is_restoring = false;
    report_unreachable_state(service);
    TRY(housekeeper_start(&service->housekeeper, &service->accounts));
    log_line("restored %zu bytes from %s in %.3f s", (size_t)service->device.memory_used,
             options->state_dir, (double)(clock_now() - start) / SECOND);
    return STATUS_OK;
}

// The tenant "default" gets them. Others have quotas of their own, and load what they want.
static Status load_repository(const Service *service) {
    const Accounts *accounts = &service->accounts;
    Tenant *tenant = NULL;
    for (Account *account = accounts->first; account; account = account->next)
        if (strcmp(account->name, "default") == 0 &&
            (account == accounts->anonymous || account->last_load > 0))
            tenant = &account->tenant;
    return repository_load_all(tenant, service->options->model_repository);
}

Status service_restore(Service *service, ReplyPacker *packer) {
    TRY(restore_state(service, packer));
    if (service->options->model_repository) TRY(load_repository(service));
    service->is_restored = true;
    return STATUS_OK;
}

void service_tend(Service *service) {
    for (Account *account = service->accounts.first; account; account = account->next)
        regions_expire(&account->tenant);
    device_trim_if_idle(&service->device);
}

void service_reload(Service *service) {
    const Options *options = service->options;
    if (!options->tenants) return;
    service->tenants_file = file_watch(options->tenants);
    if (accounts_load(&service->accounts, options->tenants, options->max_connections) == STATUS_OK)
        log_line("read %zu tenants from %s", service->accounts.file.count, options->tenants);
    else
        log_line("keeping the present tenants: %s", status_message());
}

Status service_drain(Service *service) {
    service->is_draining = true;
    for (Account *account = service->accounts.first; account; account = account->next)
        tenant_release_waiters(&account->tenant);
    const Nanoseconds deadline =
        clock_now() + (Nanoseconds)service->options->drain_timeout * SECOND;
    while (service->requests_in_flight > 0 && clock_now() < deadline) clock_sleep(MILLISECOND);
    transactions_stop();
    housekeeper_stop(&service->housekeeper);
    Backend *backend = service->device.backend;
    if (backend->has_failed(backend))
        return fail(STATUS_DEVICE_FAILED,
                    "the device has failed, and only a new process can use it");
    return service->checkpointer ? checkpointer_finish(service->checkpointer) : STATUS_OK;
}

void service_close(Service *service) {
    housekeeper_stop(&service->housekeeper);
    checkpointer_close(service->checkpointer);
    accounts_close(&service->accounts);
    device_close(&service->device);
}
