#include "tests/unit/call.h"

#include "protocol/text.h"

#include <string.h>

Call forward_call(const char *op) {
    if (!op_find(op)) fail_test("there is no op \"%s\"", op);
    return op_call(op_find(op), device.backend);
}

Call backward_call(const char *op) {
    Call call = forward_call(op);
    call.backward = true;
    for (int i = 0; call.op->inputs[i].name; i++)
        if (call.op->inputs[i].gradient) call.wanted |= 1U << i;
    return call;
}

static int parameter_index(const Op *op, const char *name) {
    for (int i = 0; op->parameters[i].name; i++)
        if (strcmp(op->parameters[i].name, name) == 0) return i;
    fail_test("%s has no parameter \"%s\"", op->name, name);
    return 0;
}

void set_parameter(Call *call, const char *name, double value) {
    call->parameters[parameter_index(call->op, name)] = value;
}

double parameter_of(const Call *call, const char *name) {
    return call->parameters[parameter_index(call->op, name)];
}

static int choice_index(const Op *op, const char *name, const char *choice) {
    const char *const *choices = op->parameters[parameter_index(op, name)].choices;
    int index = 0;
    while (choices[index] && strcmp(choices[index], choice) != 0) index++;
    if (!choices[index]) fail_test("\"%s\" cannot be \"%s\"", name, choice);
    return index;
}

void set_choice(Call *call, const char *name, const char *choice) {
    set_parameter(call, name, choice_index(call->op, name, choice));
}

void set_parameter_text(Call *call, const char *name, const char *text) {
    const int index = parameter_index(call->op, name);
    Datatype datatype = DATATYPE_NONE;
    switch (call->op->parameters[index].kind) {
    case PARAMETER_CHOICE: set_choice(call, name, text); break;
    case PARAMETER_SHAPE:
        expect_ok(pattern_parse(text, &call->pattern));
        call->parameters[index] = 0;
        break;
    case PARAMETER_DIMENSIONS:
        for (char *end = (char *)text; *end; end += *end == ',')
            call->dimensions.items[call->dimensions.count++] = (int)strtol(end, &end, 10);
        call->parameters[index] = 0;
        break;
    case PARAMETER_PAIR: {
        const char *comma = strchr(text, ',');
        call->parameters[index] = PAIR(strtod(text, NULL), strtod(comma ? comma + 1 : text, NULL));
        break;
    }
    case PARAMETER_DATATYPE:
        expect_ok(datatype_parse(text, &datatype));
        call->parameters[index] = datatype;
        break;
    default: call->parameters[index] = strtod(text, NULL);
    }
}

bool has_choice(const Call *call, const char *name, const char *choice) {
    return parameter_of(call, name) == choice_index(call->op, name, choice);
}

static void describe_tensor(Text *text, const char *name, const Tensor *tensor) {
    if (tensor_is_present(tensor))
        text_printf(text, " %s=%s%s", name, datatype_name(tensor->datatype),
                    shape_text(&tensor->shape).text);
}

void describe_call(const Call *call) {
    const Op *op = call->op;
    Text text = {0};
    text_printf(&text, "%s%s", op->name, call->backward ? "_grad" : "");
    for (int i = 0; op->inputs[i].name; i++)
        describe_tensor(&text, op->inputs[i].name, &call->inputs[i]);
    for (int i = 0; op->outputs[i].name; i++)
        describe_tensor(&text, op->outputs[i].gradient, &call->upstream[i]);
    for (int i = 0; op->parameters[i].name; i++)
        text_printf(&text, " %s=%g", op->parameters[i].name, call->parameters[i]);
    describe_case("%.*s", (int)text.size, text.data);
    text_free(&text);
}

static void give_memory(Tensor *tensor) {
    if (tensor_is_present(tensor)) *tensor = poisoned(tensor->datatype, tensor->shape);
}

void prepare_call(Call *call) {
    describe_call(call);
    expect_ok(op_infer(call));
    expect_ok(op_prepare(call));
    if (!call->backward || call->op->is_loss)
        for (int i = 0; call->op->outputs[i].name; i++) give_memory(&call->outputs[i]);
    for (int i = 0; call->op->inputs[i].name; i++) give_memory(&call->gradients[i]);
    call->scratch = call->scratch_bytes ? scratch_memory(call->scratch_bytes) : NULL;
}

uint64_t launch_call(const Call *call) {
    op_launch(device.lane, call);
    return finish_work();
}

void run_call(Call *call) {
    prepare_call(call);
    const uint64_t fault = launch_call(call);
    if (fault != NO_FAULT) report_mismatch("unexpected fault %#llx", (unsigned long long)fault);
}
