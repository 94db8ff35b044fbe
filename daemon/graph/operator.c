// Makes the operators from the op table.
#include "daemon/graph/operator.h"

#include "daemon/graph/composites.h"
#include "daemon/graph/concat.h"
#include "daemon/graph/derivatives.h"
#include "daemon/graph/gradient_rules.h"
#include "daemon/graph/row_rules.h"
#include "protocol/name.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static Operator named[2 * MAX_OPS];
static Operator *sorted[2 * MAX_OPS];
static size_t named_count;
static Operator adjoints[MAX_OPS];

static void add_port(Ports *ports, Port port, PortRole role, int index) {
    if (port.name) ports->items[ports->count++] = (OperatorPort){port, role, index};
}

static void add_ports(Ports *ports, const Port *list, PortRole role) {
    for (int i = 0; list[i].name; i++) {
        Port port = list[i];
        if (role == ROLE_OUTPUT) port.optional = false;
        add_port(ports, port, role, i);
    }
}

static void add_upstream(Ports *ports, const Op *row) {
    for (int i = 0; row->outputs[i].name; i++) {
        Port port = row->outputs[i];
        port.name = port.gradient;
        add_port(ports, port, ROLE_UPSTREAM, i);
    }
}

// `NAME_grad` has only the gradients that the row names.
static void add_gradients(Ports *ports, const Op *row, bool only_named) {
    for (int i = 0; row->inputs[i].name; i++) {
        Port port = row->inputs[i];
        if (port.gradient || only_named) port.name = port.gradient;
        if (port.derivative == DERIVATIVE_COMPUTED) add_port(ports, port, ROLE_GRADIENT, i);
    }
}

static void begin(Operator *op, const Op *row, bool is_backward, const Operator *adjoint) {
    *op = (Operator){.parameters = row->parameters,
                     .infer = row_infer,
                     .prepare = row->prepare ? row_prepare : NULL,
                     .launch = row_launch,
                     .row = row,
                     .is_backward = is_backward,
                     .adjoint = adjoint,
                     .rule = rule_for(row)};
    snprintf(op->name, sizeof op->name, "%s%s", row->name, is_backward ? "_grad" : "");
    add_ports(&op->inputs, row->inputs, ROLE_INPUT);
    if (!is_backward || row->is_loss) add_ports(&op->outputs, row->outputs, ROLE_OUTPUT);
}

static void add_row(const Op *row, Operator *adjoint) {
    if (!row->backward) adjoint = NULL;
    Operator *forward = &named[named_count++];
    begin(forward, row, false, adjoint);
    if (row->is_view) forward->is_view = row_is_view;
    if (!row->forward) forward->lower = lower_composite;
    if (!op_has_gradient(row)) return;
    gradient_rules_assign(forward);
    if (strcmp(row->name, "concat") == 0) concat_take_any_number(forward);

    Operator *grad = &named[named_count++];
    begin(grad, row, true, adjoint);
    grad->forward = forward;
    if (!row->is_loss) add_upstream(&grad->inputs, row);
    add_gradients(&grad->outputs, row, true);
    gradient_rules_assign(grad);
    if (!adjoint) return;

    begin(adjoint, row, true, NULL);
    adjoint->forward = forward;
    add_upstream(&adjoint->inputs, row);
    add_gradients(&adjoint->outputs, row, false);
    gradient_rules_assign(adjoint);
}

static int compare_with_name(const void *name, const void *op) {
    return strcmp(name, (*(const Operator *const *)op)->name);
}

static int compare_operators(const void *a, const void *b) {
    return compare_with_name((*(const Operator *const *)a)->name, b);
}

// Operators point to one another, so they stay where they are made.
static void make_operators(void) {
    for (size_t i = 0; i < op_count(); i++) add_row(op_at(i), &adjoints[i]);
    for (size_t i = 0; i < named_count; i++) sorted[i] = &named[i];
    qsort((void *)sorted, named_count, sizeof *sorted, compare_operators);
    for (size_t i = 0; i < named_count; i++) sorted[i]->index = i;
}

size_t operator_count(void) {
    pthread_once(&once, make_operators);
    return named_count;
}

const Operator *operator_at(size_t index) {
    return index < operator_count() ? sorted[index] : NULL;
}

const Operator *operator_find(const char *name) {
    const void *found =
        bsearch(name, (const void *)sorted, operator_count(), sizeof *sorted, compare_with_name);
    return found ? *(const Operator *const *)found : NULL;
}

Status ports_find(const Ports *ports, const char *kind, const char *name, size_t *position) {
    for (*position = 0; *position < ports->count; ++*position)
        if (strcmp(ports->items[*position].port.name, name) == 0) return STATUS_OK;
    NameList known = {0};
    for (size_t i = 0; i < ports->count; i++) name_list_add(&known, ports->items[i].port.name);
    return fail_unknown(STATUS_BAD_REQUEST, kind, name, &known);
}
