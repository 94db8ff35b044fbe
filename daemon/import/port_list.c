#include "daemon/import/port_list.h"

#include "protocol/name.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The position of the port that is numbered 0.
static size_t first_numbered(const Ports *ports) {
    const char *last = ports->items[ports->count - 1].port.name;
    return ports->count - 1 - (size_t)(last[1] - '0');
}

Status port_list_name(const PortList *list, size_t position, Pool *strings, const char **name) {
    *name = list->ports ? port_at(list->ports, position)->port.name : list->named[position].name;
    if (!list->ports || position < list->ports->count) return STATUS_OK;
    char text[32];
    const int length =
        snprintf(text, sizeof text, "%c%zu", **name, position - first_numbered(list->ports));
    *name = pool_copy_text(strings, text, (size_t)length);
    return *name ? STATUS_OK : fail_out_of_host_memory();
}

static Status find_named(const PortList *list, const char *key, size_t *position) {
    for (*position = 0; *position < list->count; ++*position)
        if (strcmp(list->named[*position].name, key) == 0) return STATUS_OK;
    NameList known = {0};
    for (size_t i = 0; i < list->count; i++) name_list_add(&known, list->named[i].name);
    return fail_unknown(STATUS_BAD_REQUEST, list->kind, key, &known);
}

Status port_list_find(const PortList *list, const char *key, size_t *position) {
    const Ports *ports = list->ports;
    if (!ports) return find_named(list, key, position);
    const bool is_numbered =
        ports->is_numbered && key[0] == ports->items[ports->count - 1].port.name[0] &&
        key[1] >= '1' && key[1] <= '9' && !key[1 + strspn(key + 1, "0123456789")];
    if (!is_numbered) return ports_find(ports, list->kind, key, position);
    const size_t number = strtoul(key + 1, NULL, 10);
    *position = first_numbered(ports) + number;
    if (number < list->count - first_numbered(ports)) return STATUS_OK;
    return fail(STATUS_BAD_PROGRAM,
                "there is no %s \"%.64s\": they are numbered from 0, with no gaps", list->kind,
                key);
}
