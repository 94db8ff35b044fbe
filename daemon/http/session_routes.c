#include "daemon/http/session_routes.h"

#include "daemon/http/routes.h"
#include "daemon/service/sessions.h"
#include "protocol/element.h"

#include <stdio.h>

enum { DEFAULT_TTL_SECONDS = 60, LONGEST_TTL_SECONDS = 7 * 24 * 3600 };

Status request_join_session(Exchange *exchange) {
    const char *id = request_header(exchange, SESSION_HEADER);
    // A probe has no tenant.
    if (!id || exchange->route->audience != FOR_CLIENTS) return STATUS_OK;
    TRY(status_about(name_check(id), "header", SESSION_HEADER));
    TRY(session_attach(exchange->context.tenant, id, &exchange->context.session));
    connection_keep_session(exchange->connection, exchange->context.session);
    return STATUS_OK;
}

void session_describe(Text *text, const char *id, const char *label, Nanoseconds ttl) {
    const double seconds = (double)ttl / SECOND;
    text_append_string(text, "\"id\":");
    text_append_quoted(text, id);
    text_append_string(text, ",\"label\":");
    text_append_quoted(text, label);
    text_append_string(text, ",\"ttl\":");
    elements_print(text, DATATYPE_FP64, &seconds, 1);
}

static Status read_terms(Exchange *exchange, SessionTerms *terms) {
    static const char *const keys[] = {"label", "ttl", NULL};
    TRY(request_parse_json(exchange));
    json_t *root = exchange->document.root;
    if (!json_is_object(root)) return fail(STATUS_BAD_REQUEST, "a session must be a JSON object");
    TRY(json_check_keys(root, "key", keys));
    const json_t *label = json_member(root, "label");
    const json_t *ttl = json_member(root, "ttl");
    if (label && !json_is_string(label))
        return fail(STATUS_BAD_REQUEST, "\"label\" must be a string");
    if (json_string_length(label) > 0) {
        TRY(status_about(name_check(json_string_value(label)), "key", "label"));
        snprintf(terms->label, sizeof terms->label, "%s", json_string_value(label));
    }
    double seconds = DEFAULT_TTL_SECONDS;
    if (ttl)
        TRY(status_about(json_document_scalar(&exchange->document, ttl, DATATYPE_FP64, &seconds),
                         "key", "ttl"));
    if (!(seconds > 0 && seconds <= LONGEST_TTL_SECONDS))
        return fail(STATUS_BAD_PARAMETER, "\"ttl\" must be above 0, and at most %d seconds",
                    LONGEST_TTL_SECONDS);
    terms->ttl = (Nanoseconds)(seconds * SECOND);
    return STATUS_OK;
}

Status post_session(Exchange *exchange) {
    SessionTerms terms = {.ttl = DEFAULT_TTL_SECONDS * SECOND};
    SessionId id;
    if (exchange->json.text.size > 0) TRY(read_terms(exchange, &terms));
    TRY(session_new_id(&id));
    text_append_string(reply_text(exchange), "{");
    session_describe(reply_text(exchange), id.text, terms.label, terms.ttl);
    text_append_string(reply_text(exchange), "}");
    return session_open(&exchange->context, id.text, &terms);
}

Status delete_session(Exchange *exchange) {
    text_append_string(reply_text(exchange), "{}");
    return session_delete(&exchange->context, exchange->name);
}
