#include "daemon/command/adapter_spec.h"

#include "daemon/command/names.h"

#include <stdlib.h>

// Each reads all of the matrices' names.
enum { MOST_SEARCHES = 1024 };

static Status name_targets(const AdapterSpec *spec, const Adaptation *adaptation, Pool *strings,
                           Names *places) {
    for (size_t i = 0; spec->base && i < adaptation->target_count; i++) {
        const WeightName weight = weight_name(spec->base, adaptation_matrix(adaptation, i)->name);
        const char *name = weight.text;
        TRY(pool_adopt(strings, &name));
        TRY(names_set(places, name, i));
    }
    for (size_t i = 0; i < adaptation->target_count; i++)
        TRY(names_set(places, adaptation_matrix(adaptation, i)->name, i));
    return STATUS_OK;
}

static Status refuse_target(const Adaptation *adaptation, const char *name) {
    NameList known = {0};
    for (size_t i = 0; i < adaptation->target_count; i++)
        name_list_add(&known, parameter_name(adaptation_matrix(adaptation, i)));
    return fail(STATUS_BAD_PARAMETER,
                "unknown target \"%.255s\"; the matrices that are multiplied by activations are %s",
                name, known.text);
}

// Whether it is one or more of the name's parts between dots: "layer.1" is not in "layer.10".
static bool has_parts(const char *name, const char *parts) {
    const size_t size = strlen(parts);
    for (const char *start = name;; start++) {
        if (strncmp(start, parts, size) == 0 && (start[size] == '.' || !start[size])) return true;
        start = strchr(start, '.');
        if (!start) return false;
    }
}

static Status mark_by_parts(const Adaptation *adaptation, const char *parts, bool *is_named) {
    bool is_found = false;
    for (size_t i = 0; strlen(parts) <= MAX_NAME_BYTES && i < adaptation->target_count; i++)
        if (has_parts(parameter_name(adaptation_matrix(adaptation, i)), parts))
            is_found = is_named[i] = true;
    return is_found ? STATUS_OK : refuse_target(adaptation, parts);
}

static Status keep_named(const AdapterSpec *spec, Adaptation *adaptation, const Names *places,
                         bool *is_named) {
    if (!is_named) return fail_out_of_host_memory();
    for (size_t i = 0, place = 0, searches = 0; i < spec->target_count; i++) {
        if (names_get(places, spec->targets[i], &place))
            is_named[place] = true;
        else if (++searches <= MOST_SEARCHES)
            TRY(mark_by_parts(adaptation, spec->targets[i], is_named));
        else
            return fail(STATUS_BAD_PARAMETER, "at most %d targets may be other than weights' names",
                        MOST_SEARCHES);
    }
    size_t kept = 0;
    for (size_t i = 0; i < adaptation->target_count; i++)
        if (is_named[i]) adaptation->targets[kept++] = adaptation->targets[i];
    adaptation->target_count = kept;
    return STATUS_OK;
}

Status adapter_spec_apply(const AdapterSpec *spec, Network *base, Adaptation *adaptation) {
    *adaptation = (Adaptation){base, spec->rank, spec->alpha};
    TRY(adaptation_find_targets(adaptation));
    if (adaptation->target_count == 0)
        return fail(STATUS_BAD_PARAMETER,
                    "the base has no matrix that is multiplied by activations, to be adapted");
    if (spec->target_count == 0) return STATUS_OK;
    Pool strings = {0};
    Names places = {0};
    bool *is_named = calloc(adaptation->target_count, sizeof *is_named);
    Status status = name_targets(spec, adaptation, &strings, &places);
    if (status == STATUS_OK) status = keep_named(spec, adaptation, &places, is_named);
    free(is_named);
    names_free(&places);
    pool_free(&strings);
    return status;
}

void adapter_spec_free(AdapterSpec *spec) {
    free((void *)spec->targets);
}
