// What all bindings share, and the binding of an optimizer step.
#include "daemon/job/binding.h"

#include <stdlib.h>

static void *carve(char **cursor, size_t bytes) {
    *cursor += bytes;
    return *cursor - bytes;
}

Status binding_make_room(Binding *binding, size_t inputs, size_t returned, size_t stored) {
    const size_t outputs = returned + stored;
    const size_t sizes[] = {inputs * sizeof(Input),
                            inputs * sizeof(InputSpec),
                            inputs * sizeof(size_t),
                            outputs * sizeof(Output),
                            returned * sizeof(Returned),
                            stored * sizeof(Stored),
                            (FIRST_INPUT_BASE + 2 * inputs + outputs) * sizeof(char *),
                            inputs * sizeof(Buffer *),
                            inputs * sizeof(Buffer *),
                            outputs * sizeof(Buffer *)};
    size_t bytes = 0;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) bytes += sizes[i];
    // The job's other arrays are as long as these, and no wider.
    const size_t due = 2 * bytes - min_size(2 * bytes, HOST_ALLOWANCE);
    if (due > 0) TRY(tenant_charge_host(binding->claims.tenant, due));
    binding->charged = due;
    char *cursor = binding->memory = calloc(1, bytes);
    if (!cursor) return fail_out_of_host_memory();
    const size_t *size = sizes;
    binding->inputs = carve(&cursor, *size++);
    binding->specs = carve(&cursor, *size++);
    binding->fed = carve(&cursor, *size++);
    binding->outputs = carve(&cursor, *size++);
    binding->returned = carve(&cursor, *size++);
    binding->stored = carve(&cursor, *size++);
    binding->bases = (char **)carve(&cursor, *size++);
    binding->frozen = (Buffer **)carve(&cursor, *size++);
    binding->prepared = (Buffer **)carve(&cursor, *size++);
    binding->buffers = (Buffer **)carve(&cursor, *size);
    for (size_t i = 0; i < inputs; i++) binding->specs[i].same_as = i;
    return STATUS_OK;
}

Status binding_give(Binding *binding, size_t input, const RequestInput *given) {
    Input *bound = &binding->inputs[input];
    if (bound->given || bound->resident) return fail_given_twice(given->name);
    bound->name = given->name;
    if (given->source == SOURCE_RESIDENT)
        return claims_add(&binding->claims, given->resident, ACCESS_READ, &bound->resident);
    bound->given = given;
    binding->fed[binding->fed_count++] = input;
    return STATUS_OK;
}

static int compare_by_name(const void *a, const void *b) {
    return strcmp(((const Input *)a)->name, ((const Input *)b)->name);
}

// In order of name, which finds repeats, and keeps a norm independent of the request's order.
static Status sort_gradients(Binding *binding) {
    const Inference *request = binding->request;
    Input *inputs = binding->inputs;
    qsort(inputs, binding->input_count, sizeof *inputs, compare_by_name);
    for (size_t i = 0; i < binding->input_count; i++) binding->fed[i] = SIZE_MAX;
    for (size_t i = 0; i < binding->input_count; i++) {
        if (i > 0 && inputs[i].param == inputs[i - 1].param)
            return fail_given_twice(inputs[i].name);
        if (inputs[i].given) binding->fed[inputs[i].given - request->inputs] = i;
    }
    for (size_t i = 0, kept = 0; i < binding->input_count; i++)
        if (binding->fed[i] != SIZE_MAX) binding->fed[kept++] = binding->fed[i];
    return STATUS_OK;
}

Status binding_open_for_step(Binding *binding, Tenant *tenant, const Inference *request) {
    *binding = (Binding){.request = request, .claims.tenant = tenant};
    if (request->store_count > 0)
        return fail(STATUS_BAD_PARAMETER, "a step takes no \"store.\": its outputs are resident");
    TRY(binding_make_room(binding, request->input_count, request->output_count, 0));
    for (size_t i = 0; i < request->input_count; i++) {
        const RequestInput *given = &request->inputs[i];
        TRY(claims_add(&binding->claims, given->name, ACCESS_WRITE, &binding->inputs[i].param));
        TRY(binding_give(binding, binding->input_count++, given));
    }
    for (size_t i = 0; i < request->output_count; i++) {
        const RequestOutput *listed = &request->outputs[i];
        Returned *returned = &binding->returned[binding->returned_count++];
        *returned = (Returned){listed->name, listed->binary, listed};
        TRY(claims_add(&binding->claims, listed->name, ACCESS_READ, &returned->param));
    }
    return sort_gradients(binding);
}

void binding_close(Binding *binding) {
    if (binding->charged > 0) tenant_refund_host(binding->claims.tenant, binding->charged);
    claims_free(&binding->claims);
    free(binding->memory);
    *binding = (Binding){0};
}
