// A step's inputs or its outputs. Past the operator's own ports, numbered ones go on counting.
#pragma once

#include "daemon/onnx/network.h"

typedef struct {
    const Ports *ports;
    const char *kind; // "input" or "output"
    size_t count;
    ValueId *values;
    const NetworkPort *named; // a model's, in place of `ports`
} PortList;

// A name that the operator does not have is made in the pool.
Status port_list_name(const PortList *list, size_t position, Pool *strings, const char **name);
Status port_list_find(const PortList *list, const char *key, size_t *position);
