#include "daemon/http/replayed_reply.h"

#include "daemon/http/idempotency.h"
#include "daemon/http/infer_reply.h"
#include "daemon/http/model_routes.h"
#include "daemon/http/optimizer_routes.h"
#include "daemon/http/session_routes.h"
#include "daemon/http/tensor_routes.h"

// False if there is none.
static bool write_reply(Reply *reply, const Aftermath *aftermath) {
    const Entry *entry = aftermath->entry;
    Text *text = &reply->body.text;
    switch (entry->kind) {
    case ENTRY_PUT:
    case ENTRY_FILL:
    case ENTRY_PATCH: reply_tensor_state(reply, entry->name, aftermath->tensor); break;
    case ENTRY_MOVE: reply_tensor_state(reply, entry->to, aftermath->tensor); break;
    case ENTRY_PUT_ALL: tensors_describe(text, entry->tensors, entry->tensor_count); break;
    case ENTRY_CREATE_OPTIMIZER:
    case ENTRY_CHANGE_OPTIMIZER:
    case ENTRY_RESET_OPTIMIZER:
    case ENTRY_PUT_STATE:
    case ENTRY_PATCH_STATE: optimizer_describe(text, aftermath->optimizer); break;
    case ENTRY_PUT_PROGRAM:
    case ENTRY_PUT_ADAPTER:
    case ENTRY_LOAD_MODEL: model_describe(text, entry->name, aftermath->model); break;
    case ENTRY_PUBLISH: model_describe_publication(text, entry->name, aftermath->model); break;
    case ENTRY_CALL:
        return entry->call->model && infer_reply_write(reply, aftermath->job) == STATUS_OK;
    case ENTRY_DELETE:
        text_printf(text, *entry->name ? "{\"deleted\":%zu}" : "{}", aftermath->deleted);
        break;
    case ENTRY_OPEN_SESSION:
        text_append_string(text, "{");
        session_describe(text, entry->name, entry->to, entry->ttl);
        text_append_string(text, "}");
        break;
    case ENTRY_NOTHING:
    case ENTRY_END_SESSION:
    case ENTRY_DELETE_OPTIMIZER:
    case ENTRY_AMEND_MODEL:
    case ENTRY_DELETE_MODEL: text_append_string(text, "{}"); break;
    case ENTRY_EXPORT:
    case ENTRY_KIND_COUNT: return false;
    }
    return true;
}

void replayed_reply_pack(const Aftermath *aftermath, Text *kept) {
    Reply reply = {0};
    if (!write_reply(&reply, aftermath) || !idempotency_pack(&reply, kept)) kept->size = 0;
    body_free(&reply.body);
}
