// The calls that are waiting or running.
#include "clients/cli/command.h"
#include "clients/cli/table.h"

static void print_requests(const json_t *reply) {
    static const char *const keys[] = {"id",  "model",          "state",      "priority",
                                       "age", "device_seconds", "request_id", NULL};
    print_members(json_object_get(reply, "requests"), keys);
}

Status list_requests(Invocation *invocation) {
    return ask(invocation, &(TensordRequest){"GET", "/v2/requests"}, print_requests);
}

Status cancel_requests(Invocation *invocation) {
    return delete_each(invocation, "/v2/requests/{name}");
}
