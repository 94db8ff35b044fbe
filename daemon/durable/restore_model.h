// One model or stored program, from what snapshot_models.h describes.
#pragma once

#include "daemon/durable/loader.h"
#include "daemon/store/model_file.h"

// Zero but for the first four is a new one.
typedef struct {
    Tenant *tenant;
    Damage *damage;
    const LoadedItems *items;
    const json_t *adaptations;
    ModelFile **files; // that have been read, for all that have their digests
    size_t file_count;
    ModelFile **adapted; // by adaptation, or NULL
} ModelRestorer;

// The tenant has its tensors, and the models that it holds. The functions of its published
// versions have yet to be examined.
Status model_restore(ModelRestorer *restorer, const char *name, json_t *record);
void model_restorer_free(ModelRestorer *restorer);
