#include "clients/c/client.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

enum { DEFAULT_TIMEOUT = 300, DEFAULT_ATTEMPTS = 4, DEFAULT_CONNECTIONS = 4 };

static const char *given_or_variable(const char *given, const char *variable) {
    const char *value = given ? given : secure_getenv(variable);
    return value && *value ? value : NULL;
}

static const char *after_prefix(const char *text, const char *prefix) {
    return strncasecmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

Status check_header_text(const char *what, const char *text) {
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == 0x7F)
            return fail(STATUS_BAD_PARAMETER, "%s has a control character", what);
    return STATUS_OK;
}

static Status set_address(Tensord *client, const char *url) {
    const char *socket_path = after_prefix(url, "unix:");
    if (socket_path) {
        if (!*socket_path) return fail(STATUS_BAD_PARAMETER, "the URL \"unix:\" lacks a path");
        text_append_string(&client->socket_path, socket_path);
        url = "http://localhost";
    }
    if (!strstr(url, "://"))
        text_append_string(&client->base_url, "http://");
    else if (!after_prefix(url, "http://") && !after_prefix(url, "https://"))
        return fail(STATUS_BAD_PARAMETER,
                    "the URL \"%.255s\" does not start with http://, https:// or unix:", url);
    size_t length = strlen(url);
    while (length > 0 && url[length - 1] == '/') length--;
    text_append(&client->base_url, url, length);
    TRY(text_status(&client->socket_path));
    return text_status(&client->base_url);
}

static Status set_credentials(Tensord *client, const TensordOptions *options) {
    const char *token = given_or_variable(options->token, "TENSORD_TOKEN");
    const char *ca_file = given_or_variable(options->ca_file, "TENSORD_CA_FILE");
    if (token) TRY(check_header_text("the token", token));
    if (token) text_printf(&client->authorization, "Authorization: Bearer %s", token);
    if (ca_file) text_append_string(&client->ca_file, ca_file);
    TRY(text_status(&client->authorization));
    return text_status(&client->ca_file);
}

static Status set_durability(Tensord *client, const char *durability) {
    if (!durability) return STATUS_OK;
    client->durability = strcmp(durability, "sync") == 0 ? "sync" : "deferred";
    if (strcmp(durability, client->durability) == 0) return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "the durability \"%.64s\" is neither sync nor deferred",
                durability);
}

static Status set_epoch(Tensord *client, const char *epoch) {
    TRY(check_header_text("the epoch", epoch));
    if (strlen(epoch) >= sizeof client->epoch)
        return fail(STATUS_BAD_PARAMETER, "the epoch is too long to be one");
    memcpy(client->epoch, epoch, strlen(epoch) + 1);
    return STATUS_OK;
}

static Status set_limits(Tensord *client, const TensordOptions *given) {
    if (isnan(given->timeout)) return fail(STATUS_BAD_PARAMETER, "the timeout is not a number");
    if (given->attempts < 0) return fail(STATUS_BAD_PARAMETER, "the attempts are negative");
    if (given->connections < 0 || given->connections > MAX_CONNECTIONS)
        return fail(STATUS_BAD_PARAMETER, "there can be 1 to %d connections", MAX_CONNECTIONS);
    const double timeout = given->timeout < 0 ? INFINITY : given->timeout;
    client->options = (TensordOptions){
        .timeout = timeout > 0 ? timeout : DEFAULT_TIMEOUT,
        .attempts = given->attempts ? given->attempts : DEFAULT_ATTEMPTS,
        .connections = given->connections ? given->connections : DEFAULT_CONNECTIONS,
        .progress = given->progress,
        .context = given->context};
    return STATUS_OK;
}

static Status configure(Tensord *client, const TensordOptions *options) {
    const char *url = given_or_variable(options->url, "TENSORD_URL");
    TRY(set_address(client, url ? url : "127.0.0.1:8000"));
    TRY(set_credentials(client, options));
    TRY(set_epoch(client, options->epoch ? options->epoch : ""));
    TRY(set_durability(client, given_or_variable(options->durability, "TENSORD_DURABILITY")));
    TRY(set_limits(client, options));
    if (getrandom(client->seed, sizeof client->seed, 0) != sizeof client->seed)
        return fail(STATUS_INTERNAL, "the system gives no random numbers (error %d)", errno);
    client->is_open = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
    return client->is_open ? STATUS_OK : fail(STATUS_INTERNAL, "libcurl could not start");
}

TensordStatus tensord_open(Tensord **client, const TensordOptions *options) {
    *client = calloc(1, sizeof **client);
    if (!*client) return TENSORD_NO_MEMORY;
    for (size_t i = 0; i < MAX_CONNECTIONS; i++) (*client)->connections[i].client = *client;
    return client_conclude(*client, configure(*client, options ? options : &(TensordOptions){0}));
}

void tensord_close(Tensord *client) {
    if (!client) return;
    for (size_t i = 0; i < MAX_CONNECTIONS; i++) {
        curl_easy_cleanup(client->connections[i].curl);
        text_free(&client->connections[i].headers);
    }
    if (client->is_open) curl_global_cleanup();
    text_free(&client->base_url);
    text_free(&client->socket_path);
    text_free(&client->authorization);
    text_free(&client->ca_file);
    free(client);
}

const TensordError *tensord_error(const Tensord *client) {
    static const TensordError no_client = {"the host is out of memory", "out_of_memory", 0};
    return client ? &client->error : &no_client;
}

const char *tensord_epoch(const Tensord *client) {
    return client->epoch;
}

UniqueId client_unique_id(Tensord *client) {
    UniqueId id;
    snprintf(id.text, sizeof id.text, "%016llx%016llx-%llu", client->seed[0], client->seed[1],
             atomic_fetch_add(&client->ids_issued, 1));
    return id;
}

static TensordStatus local_status(Status status) {
    if (status == STATUS_OK) return TENSORD_OK;
    return status == STATUS_OUT_OF_MEMORY ? TENSORD_NO_MEMORY : TENSORD_INVALID;
}

TensordStatus client_conclude(Tensord *client, Status status) {
    Connection *connection = client->connections;
    const Verdict verdict = connection->verdict;
    connection->verdict = (Verdict){0};
    if (verdict.status == TENSORD_EPOCH_CHANGED)
        memcpy(client->epoch, connection->new_epoch, sizeof client->epoch);
    snprintf(client->error_code, sizeof client->error_code, "%s",
             verdict.status ? verdict.code : status_code(status));
    snprintf(client->error_message, sizeof client->error_message, "%s",
             status == STATUS_OK ? "" : status_message());
    client->error = (TensordError){client->error_message, client->error_code, verdict.http_status};
    return verdict.status ? verdict.status : local_status(status);
}

Status connection_fail(Connection *connection, TensordStatus status, int http, const char *code) {
    connection->verdict = (Verdict){status, http};
    snprintf(connection->verdict.code, sizeof connection->verdict.code, "%s", code);
    return STATUS_UNAVAILABLE;
}

Status connection_check_reply(Connection *connection, Status status) {
    if (status == STATUS_OK || status == STATUS_OUT_OF_MEMORY) return status;
    status_prefix_message("the reply is not one of tensord's: ");
    return connection_fail(connection, TENSORD_BAD_REPLY, 200, "bad_reply");
}

bool connection_take_refusal(Connection *connection, int http_status) {
    const Verdict *verdict = &connection->verdict;
    if (verdict->status != TENSORD_REFUSED || verdict->http_status != http_status) return false;
    connection->verdict = (Verdict){0};
    return true;
}
