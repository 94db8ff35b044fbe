#include "daemon/http/admission.h"

#include "daemon/http/routes.h"

#include <arpa/inet.h>
#include <strings.h>

static Status check_serving(const Exchange *exchange) {
    const Admission admission = exchange->connection->admission;
    const Service *service = exchange->service;
    const Audience audience = exchange->route->audience;
    Backend *backend = service->device.backend;
    if (backend->has_failed(backend)) return fail(STATUS_DEVICE_FAILED, "the device has failed");
    if (audience == FOR_LIVENESS) return STATUS_OK;
    if (!service->is_restored) return fail(STATUS_UNAVAILABLE, "the daemon is restoring its state");
    if (service->is_draining) return fail(STATUS_UNAVAILABLE, "the daemon is shutting down");
    if (admission == ADMIT_MONITORING && audience < FOR_MONITORING)
        return fail(STATUS_NOT_FOUND, "this address serves only /metrics and the health probes");
    return STATUS_OK;
}

// "name" of "name:port" or "[name]:port".
static void host_of(const char *authority, char host[static MAX_ADDRESS]) {
    const bool bracketed = *authority == '[';
    const size_t length = strcspn(authority + bracketed, bracketed ? "]" : ":");
    *(char *)mempcpy(host, authority + bracketed, min_size(length, MAX_ADDRESS - 1)) = '\0';
}

// A name that a stranger's DNS can point here is foreign; an address, or one of our own, is not.
static bool is_own_host(const Options *options, const char *authority) {
    char host[MAX_ADDRESS];
    struct in6_addr address;
    host_of(authority, host);
    if (inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1)
        return true;
    bool is_own = strcasecmp(host, "localhost") == 0;
    for (size_t i = 0; i < options->listen.count && !is_own; i++) {
        char listening[MAX_ADDRESS];
        host_of(options->listen.items[i], listening);
        is_own = strcasecmp(host, listening) == 0;
    }
    return is_own;
}

// With no token to ask for, this is what keeps a web page from driving the daemon.
static Status check_not_from_a_page(const Exchange *exchange) {
    const Options *options = exchange->service->options;
    const char *host = request_header(exchange, "Host");
    const char *origin = request_header(exchange, "Origin");
    if (host && exchange->connection->is_tcp && !options->no_auth && !is_own_host(options, host))
        return fail(STATUS_FORBIDDEN, "the Host header is not this machine's; a daemon behind "
                                      "another name needs --tenants or --no-auth");
    const char *site = origin ? strstr(origin, "://") : NULL;
    if (origin && (!site || !host || strcasecmp(site + strlen("://"), host) != 0))
        return fail(STATUS_FORBIDDEN, "the Origin header names another site");
    return STATUS_OK;
}

static Status authenticate(Exchange *exchange) {
    static const char scheme[] = "Bearer ";
    const char *header = request_header(exchange, "Authorization");
    const bool is_bearer = header && strncasecmp(header, scheme, strlen(scheme)) == 0;
    const char *token =
        is_bearer ? header + strlen(scheme) + strspn(header + strlen(scheme), " ") : "";
    const Status status =
        *token ? accounts_authenticate(&exchange->service->accounts, token, &exchange->account,
                                       exchange->shm_prefix)
               : fail(STATUS_UNAUTHORIZED, "this needs the header \"Authorization: Bearer TOKEN\"");
    if (status != STATUS_UNAUTHORIZED) return status;
    places_give_up(&exchange->connection->occupant);
    reply_add_header(&exchange->reply, "WWW-Authenticate", "Bearer");
    return status;
}

static Status take_place(Exchange *exchange) {
    const Status status = places_take(&exchange->connection->occupant, exchange->account);
    exchange->ends_connection |= status != STATUS_OK;
    return status;
}

Status admit_request(Exchange *exchange) {
    const Service *service = exchange->service;
    const Audience audience = exchange->route->audience;
    TRY(check_serving(exchange));
    if (audience >= FOR_READINESS || exchange->connection->admission == ADMIT_MONITORING)
        return STATUS_OK;
    if (!service->options->tenants)
        TRY(check_not_from_a_page(exchange));
    else if (audience != FOR_BROWSERS)
        TRY(authenticate(exchange));
    if (audience != FOR_BROWSERS) TRY(take_place(exchange));
    exchange->context.tenant = exchange->json.tenant = exchange->held.tenant =
        &exchange->account->tenant;
    const char *epoch = request_header(exchange, EPOCH_HEADER);
    if (!epoch || strcmp(epoch, service->epoch) == 0) return STATUS_OK;
    return fail(
        STATUS_EPOCH_MISMATCH,
        "the daemon has restarted, and may have lost what it had acknowledged; its epoch is now %s",
        service->epoch);
}
