// This needs no protobuf-c, so a client can have it.
#include "protocol/onnx.h"
#include "protocol/onnx_fields.h"
#include "protocol/protobuf_fields.h"

#include <limits.h>

typedef struct {
    Status (*visit)(void *context, const char *path);
    void *context;
} Visitor;

static bool leaves_folder(const char *path) {
    if (path[0] == '/') return true;
    for (const char *part = path; *part; part += strspn(part, "/")) {
        const size_t length = strcspn(part, "/");
        if (bytes_are((Bytes){part, length}, "..")) return true;
        part += length;
    }
    return false;
}

static Status visit_entry(Bytes entry, const Visitor *visitor) {
    if (!bytes_are(protobuf_find(entry, ENTRY_KEY), "location")) return STATUS_OK;
    const Bytes location = protobuf_find(entry, ENTRY_VALUE);
    char path[PATH_MAX];
    if (location.size == 0 || location.size >= sizeof path ||
        memchr(location.data, 0, location.size))
        return fail(STATUS_BAD_DATA, "the location of the model's external data is not a path");
    memcpy(path, location.data, location.size);
    path[location.size] = '\0';
    if (leaves_folder(path))
        return fail(STATUS_BAD_DATA, "the external data \"%.255s\" is outside the model's folder",
                    path);
    return visitor->visit(visitor->context, path);
}

static Status visit_tensor(Bytes tensor, const Visitor *visitor) {
    uint64_t location = 0;
    Bytes rest = tensor;
    for (ProtobufField field; protobuf_next(&rest, &field);)
        if (field.number == TENSOR_DATA_LOCATION) location = field.integer;
    for (ProtobufField field; location == LOCATION_EXTERNAL && protobuf_next(&tensor, &field);)
        if (protobuf_is(&field, TENSOR_EXTERNAL_DATA)) TRY(visit_entry(field.contents, visitor));
    return STATUS_OK;
}

// `route` is the fields that lead to a tensor, and then 0.
// NOLINTNEXTLINE(misc-no-recursion): no deeper than the route is long
static Status descend(Bytes message, const uint32_t *route, const Visitor *visitor) {
    if (*route == 0) return visit_tensor(message, visitor);
    for (ProtobufField field; protobuf_next(&message, &field);)
        if (protobuf_is(&field, *route)) TRY(descend(field.contents, route + 1, visitor));
    return STATUS_OK;
}

Status onnx_visit_locations(OnnxBlob model, Status (*visit)(void *context, const char *path),
                            void *context) {
    static const uint32_t routes[][5] = {
        {MODEL_GRAPH, GRAPH_INITIALIZER},
        {MODEL_GRAPH, GRAPH_NODE, NODE_ATTRIBUTE, ATTRIBUTE_TENSOR},
    };
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        TRY(descend((Bytes){model.bytes, model.size}, routes[i], &(Visitor){visit, context}));
    return STATUS_OK;
}
