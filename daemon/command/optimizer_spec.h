// What a request says of an optimizer: all of it to create one, or any part to change one.
#pragma once

#include "daemon/command/settings.h"

enum { MAX_GROUPS = 4096 };

typedef struct {
    unsigned given;    // a bit for each setting
    Settings settings; // NaN brings back the default
} SettingChanges;

typedef struct {
    SettingChanges changes;
    size_t param_count; // 0: it lists none
} GroupSpec;

// It borrows its strings.
typedef struct {
    SettingChanges shared;
    bool has_groups;   // false: any `groups` is the one that a plain list of parameters makes
    GroupSpec *groups; // NULL: the request lists no parameters and no groups
    size_t group_count;
    const char **params; // group by group
    size_t param_count;
} OptimizerSpec;

void setting_changes_apply(const SettingChanges *changes, Settings *settings);
void optimizer_spec_free(OptimizerSpec *spec);

#define fail_no_params()                                                                           \
    fail(STATUS_BAD_REQUEST, "\"params\" must list the names of one or more tensors")
