// What a client can call: each op, the `_grad` sibling of each that is differentiable, and
// `optimizer_step`. All of it follows from the op table.
#pragma once

#include "kernels/op.h"

enum { MAX_MODEL_PORTS = MAX_INPUTS + MAX_OUTPUTS };

typedef enum { ROLE_INPUT, ROLE_UPSTREAM, ROLE_OUTPUT, ROLE_GRADIENT } PortRole;

typedef struct {
    Port port;
    PortRole role; // which of a call's tensors it is
    int index;
} ModelPort;

typedef struct {
    ModelPort items[MAX_MODEL_PORTS];
    int count;
} ModelPorts;

typedef struct {
    char name[64];
    const Op *op; // NULL for optimizer_step, whose ports are an optimizer's parameters
    bool backward;
    ModelPorts inputs;
    ModelPorts outputs;
} Model;

// In order of name.
typedef struct {
    Model *items;
    size_t count;
} Models;

#define OPTIMIZER_STEP_MODEL "optimizer_step"

Status models_create(Models *models);
void models_free(Models *models);
Status models_find(const Models *models, const char *name, const Model **model);

// NULL if there is none.
const Model *models_look_up(const Models *models, const char *name);

// `kind` is what to call the port in an error.
Status model_find_port(const ModelPorts *ports, const char *kind, const char *name,
                       const ModelPort **port);
