#include "daemon/command/inference.h"

#include <stdlib.h>
#include <string.h>

Status check_request_count(size_t count, size_t limit, const char *kind) {
    if (count <= limit) return STATUS_OK;
    return fail(STATUS_TOO_LARGE, "the request has %zu %s, and the limit is %zu", count, kind,
                limit);
}

bool inference_gives(const Inference *inference, const char *name) {
    for (size_t i = 0; i < inference->input_count; i++) {
        const RequestInput *input = &inference->inputs[i];
        if (input->name && input->source != SOURCE_DECLARED && strcmp(input->name, name) == 0)
            return true;
    }
    return false;
}

Status inference_copy_strings(Inference *inference, Pool *pool) {
    for (size_t i = 0; i < inference->input_count; i++) {
        TRY(pool_adopt(pool, &inference->inputs[i].name));
        TRY(pool_adopt(pool, &inference->inputs[i].resident));
    }
    for (size_t i = 0; i < inference->output_count; i++) {
        TRY(pool_adopt(pool, &inference->outputs[i].name));
        TRY(pool_adopt(pool, &inference->outputs[i].shared.region));
    }
    for (size_t i = 0; i < inference->store_count; i++) {
        TRY(pool_adopt(pool, &inference->stores[i].output));
        TRY(pool_adopt(pool, &inference->stores[i].resident));
    }
    return pool_adopt(pool, &inference->options.optimizer);
}

size_t inference_bytes(const Inference *inference) {
    return inference->input_count * sizeof *inference->inputs +
           inference->output_count * sizeof *inference->outputs +
           inference->store_count * sizeof *inference->stores +
           inference->options.override_count * sizeof *inference->options.overrides;
}

void inference_free(Inference *inference) {
    free(inference->inputs);
    free(inference->outputs);
    free(inference->stores);
    step_options_free(&inference->options);
    *inference = (Inference){0};
}
