#include "daemon/onnx/wiring.h"

#include <stdlib.h>

typedef struct {
    const char *name;
    Wire wire;
} Named;

typedef enum { UNSEEN, OPEN, PLACED } Progress;

// A node, while the nodes are put in order.
typedef struct Visit {
    WiredNode wired;
    Progress progress;
    size_t next_input;
    struct Visit *reader; // that waits for it
} Visit;

typedef struct {
    const OnnxFile *file;
    Wiring *wiring;
    Named *names; // sorted, since a file could choose names that collide in a hash table
    size_t name_count;
    Visit *visits;   // by node
    Visit **writers; // by wire
} Pass;

static int compare_names(const void *a, const void *b) {
    return strcmp(((const Named *)a)->name, ((const Named *)b)->name);
}

static Status sort_names(Named *names, size_t count, const char *kind) {
    qsort(names, count, sizeof *names, compare_names);
    for (size_t i = 1; i < count; i++)
        if (compare_names(&names[i - 1], &names[i]) == 0)
            return fail(STATUS_BAD_DATA, "the model has two %s named \"%.128s\"", kind,
                        names[i].name);
    return STATUS_OK;
}

static Wire find_wire(const Named *names, size_t count, const char *name) {
    const Named *found = bsearch(&(Named){name}, names, count, sizeof *names, compare_names);
    return found ? found->wire : NO_WIRE;
}

static Wire add_name(Pass *pass, const char *name) {
    pass->names[pass->name_count] = (Named){name, (Wire)pass->name_count};
    return (Wire)pass->name_count++;
}

static Status name_sources(Pass *pass) {
    const OnnxFile *file = pass->file;
    Wiring *wiring = pass->wiring;
    for (size_t i = 0; i < file->initializer_count; i++) add_name(pass, file->initializers[i].name);
    TRY(sort_names(pass->names, pass->name_count, "initializers"));
    for (const OnnxPort *port = file->inputs; port < file->inputs + file->input_count; port++) {
        if (find_wire(pass->names, file->initializer_count, port->name) != NO_WIRE) continue;
        wiring->inputs[wiring->input_count++] = port;
        add_name(pass, port->name);
    }
    return STATUS_OK;
}

static Status name_outputs(Pass *pass, const OnnxNode *node, Visit *visit) {
    Wire *wires = pool_allocate(&pass->wiring->pool,
                                (node->input_count + node->output_count) * sizeof *wires);
    if (!wires) return fail_out_of_host_memory();
    const OnnxRule *rule = *node->domain ? NULL : onnx_rule_find(node->op_type);
    visit->wired = (WiredNode){node, rule, wires, wires + node->input_count};
    for (size_t i = 0; i < node->output_count; i++) {
        const Wire wire = *node->outputs[i] ? add_name(pass, node->outputs[i]) : NO_WIRE;
        visit->wired.outputs[i] = wire;
        if (wire != NO_WIRE) pass->writers[wire] = visit;
    }
    return STATUS_OK;
}

static Status find_inputs(const Pass *pass, const WiredNode *wired) {
    const OnnxNode *node = wired->node;
    for (size_t i = 0; i < node->input_count; i++) {
        const char *name = node->inputs[i];
        wired->inputs[i] = *name ? find_wire(pass->names, pass->name_count, name) : NO_WIRE;
        if (*name && wired->inputs[i] == NO_WIRE)
            return fail(
                STATUS_BAD_DATA,
                "node \"%.128s\" (%.64s) reads \"%.128s\", which nothing in the model gives",
                node->name, node->op_type, name);
    }
    return STATUS_OK;
}

// Places the node after all that it reads: depth first, with the stack in the visits.
static Status place(const Pass *pass, Visit *visit) {
    while (visit && visit->progress != PLACED) {
        const WiredNode *wired = &visit->wired;
        visit->progress = OPEN;
        if (visit->next_input == wired->node->input_count) {
            visit->progress = PLACED;
            pass->wiring->nodes[pass->wiring->node_count++] = *wired;
            visit = visit->reader;
            continue;
        }
        const size_t input = visit->next_input++;
        Visit *writer =
            wired->inputs[input] == NO_WIRE ? NULL : pass->writers[wired->inputs[input]];
        if (!writer || writer->progress == PLACED) continue;
        if (writer->progress == OPEN)
            return fail(STATUS_BAD_DATA, "the model has a cycle: \"%.128s\" depends on itself",
                        wired->node->inputs[input]);
        writer->reader = visit;
        visit = writer;
    }
    return STATUS_OK;
}

// It uses up the names.
static Status find_outputs(const Pass *pass) {
    const OnnxFile *file = pass->file;
    if (file->output_count == 0) return fail(STATUS_BAD_DATA, "the model has no outputs");
    for (size_t i = 0; i < file->output_count; i++) {
        const char *name = file->outputs[i].name;
        pass->wiring->outputs[i] = find_wire(pass->names, pass->name_count, name);
        if (pass->wiring->outputs[i] == NO_WIRE)
            return fail(STATUS_BAD_DATA, "nothing in the model gives its output \"%.128s\"", name);
    }
    for (size_t i = 0; i < file->output_count; i++) pass->names[i].name = file->outputs[i].name;
    return sort_names(pass->names, file->output_count, "outputs");
}

static Status run(Pass *pass) {
    const OnnxFile *file = pass->file;
    TRY(name_sources(pass));
    for (size_t i = 0; i < file->node_count; i++)
        TRY(name_outputs(pass, &file->nodes[i], &pass->visits[i]));
    pass->wiring->wire_count = pass->name_count;
    TRY(sort_names(pass->names, pass->name_count, "values"));
    if (pass->name_count > 0 && !*pass->names[0].name)
        return fail(STATUS_BAD_DATA, "the model has an input or an initializer with no name");
    for (size_t i = 0; i < file->node_count; i++) TRY(find_inputs(pass, &pass->visits[i].wired));
    for (size_t i = 0; i < file->node_count; i++) TRY(place(pass, &pass->visits[i]));
    return find_outputs(pass);
}

Status wiring_create(const OnnxFile *file, Wiring *wiring) {
    *wiring = (Wiring){0};
    size_t most = file->initializer_count + file->input_count + file->output_count;
    for (size_t i = 0; i < file->node_count; i++) most += file->nodes[i].output_count;
    if (file->node_count > MAX_FILE_NODES || most > MAX_NODES)
        return fail(STATUS_TOO_LARGE, "a model has at most %d nodes and %d values", MAX_FILE_NODES,
                    MAX_NODES);
    Pool *pool = &wiring->pool;
    wiring->nodes = pool_allocate(pool, file->node_count * sizeof(WiredNode));
    wiring->inputs = (const OnnxPort **)pool_allocate(pool, file->input_count * sizeof(void *));
    wiring->outputs = pool_allocate(pool, file->output_count * sizeof(Wire));
    Pass pass = {file, wiring, calloc(most + 1, sizeof(Named)),
                 .visits = calloc(file->node_count + 1, sizeof(Visit)),
                 .writers = (Visit **)calloc(most + 1, sizeof(Visit *))};
    const bool has_room = wiring->nodes && wiring->inputs && wiring->outputs && pass.names &&
                          pass.visits && pass.writers;
    const Status status = has_room ? run(&pass) : fail_out_of_host_memory();
    free(pass.names);
    free(pass.visits);
    free((void *)pass.writers);
    return status;
}

void wiring_free(Wiring *wiring) {
    pool_free(&wiring->pool);
}
