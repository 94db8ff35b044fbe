#include "daemon/engine/model.h"

#include "protocol/name.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void add_ports(ModelPorts *list, const Port *ports, PortRole role) {
    for (int i = 0; ports[i].name; i++) {
        Port port = ports[i];
        if (role == ROLE_UPSTREAM || role == ROLE_GRADIENT) port.name = port.gradient;
        if (port.name) list->items[list->count++] = (ModelPort){port, role, i};
    }
}

static void add_op(Models *models, const Op *op, bool backward) {
    Model *model = &models->items[models->count++];
    *model = (Model){.op = op, .backward = backward};
    snprintf(model->name, sizeof model->name, "%s%s", op->name, backward ? "_grad" : "");
    add_ports(&model->inputs, op->inputs, ROLE_INPUT);
    if (backward && !op->is_loss)
        add_ports(&model->inputs, op->outputs, ROLE_UPSTREAM);
    else
        add_ports(&model->outputs, op->outputs, ROLE_OUTPUT);
    if (backward) add_ports(&model->outputs, op->inputs, ROLE_GRADIENT);
}

static int compare_with_name(const void *name, const void *model) {
    return strcmp(name, ((const Model *)model)->name);
}

static int compare_models(const void *a, const void *b) {
    return compare_with_name(((const Model *)a)->name, b);
}

Status models_create(Models *models) {
    *models = (Models){.items = calloc(2 * op_count() + 1, sizeof *models->items)};
    if (!models->items) return fail_out_of_host_memory();
    models->items[models->count++] = (Model){.name = OPTIMIZER_STEP_MODEL};
    for (size_t i = 0; i < op_count(); i++) {
        add_op(models, op_at(i), false);
        if (op_at(i)->backward) add_op(models, op_at(i), true);
    }
    qsort(models->items, models->count, sizeof *models->items, compare_models);
    return STATUS_OK;
}

void models_free(Models *models) {
    free(models->items);
    *models = (Models){0};
}

const Model *models_look_up(const Models *models, const char *name) {
    return bsearch(name, models->items, models->count, sizeof *models->items, compare_with_name);
}

Status models_find(const Models *models, const char *name, const Model **model) {
    *model = models_look_up(models, name);
    if (*model) return STATUS_OK;
    return fail(STATUS_NOT_FOUND, "unknown model \"%.255s\"; POST /v2/repository/index lists them",
                name);
}

Status model_find_port(const ModelPorts *ports, const char *kind, const char *name,
                       const ModelPort **port) {
    for (*port = ports->items; *port < ports->items + ports->count; ++*port)
        if (strcmp((*port)->port.name, name) == 0) return STATUS_OK;
    NameList known = {0};
    for (int i = 0; i < ports->count; i++) name_list_add(&known, ports->items[i].port.name);
    return fail_unknown(STATUS_BAD_REQUEST, kind, name, &known);
}
