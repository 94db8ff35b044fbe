// A step's inputs or its outputs. Past the operator's own ports, numbered ones go on counting.
#pragma once

#include "daemon/graph/operator.h"

typedef struct {
    const Ports *ports;
    const char *kind; // "input" or "output"
    size_t count;
    ValueId *values;
} PortList;

// A name that the operator does not have is made in the pool.
Status port_list_name(const PortList *list, size_t position, Pool *strings, const char **name);
Status port_list_find(const PortList *list, const char *key, size_t *position);
