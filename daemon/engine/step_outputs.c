// Settles what a program returns and stores.
#include "daemon/engine/step_reader.h"

// What no step computes is copied by one, so that it is kept as it was before the update.
static Status find_kept(Reader *reader, const char *name, Value **kept) {
    const bool is_listed =
        !reader->decoder->invocation->stored || scope_find(&reader->offered, name);
    if (!is_listed) return fail(STATUS_BAD_REQUEST, "the model has no output \"%.255s\"", name);
    Value *value = *kept = scope_find(&reader->names, name);
    if (value && value_is_computed(value)) return STATUS_OK;
    if (!value) TRY(status_about(reader_add_resident(reader, name, &value), "output", name));
    reader_note_read(reader, value);
    const Model *copy = models_look_up(reader->decoder->invocation->models, "detach");
    Step *step = decoder_add_step(reader->decoder, copy, reader->step);
    step->inputs[0] = value;
    *kept = step->outputs[0];
    (*kept)->name = name;
    return scope_bind(&reader->names, name, *kept);
}

static Status add_stores(Reader *reader, const InferRequest *request, bool are_defaults) {
    for (const RequestStore *store = request->stores;
         store < request->stores + request->store_count; store++) {
        Value *value = NULL;
        TRY(find_kept(reader, store->output, &value));
        if (!are_defaults || !value->is_stored)
            TRY(decoder_add_store(reader->decoder, value, store->resident));
    }
    return STATUS_OK;
}

static const char *offered_name(const StoredProgram *stored, size_t index) {
    return json_string_value(json_object_get(json_array_get(stored->outputs, index), "name"));
}

// A request that lists no outputs gets all that the model has, but for those that it stores.
static Status keep_offered(Reader *reader, const StoredProgram *stored) {
    const size_t count = json_array_size(stored->outputs);
    Value *value = NULL;
    for (size_t i = 0; i < count; i++)
        TRY(scope_bind(&reader->offered, offered_name(stored, i), program_of(reader)->values));
    for (size_t i = 0; i < reader->source->store_count; i++)
        TRY(scope_bind(&reader->offered, reader->source->stores[i].output,
                       program_of(reader)->values));
    TRY(add_stores(reader, reader->decoder->request, false));
    for (size_t i = 0; reader->decoder->request->output_count == 0 && i < count; i++) {
        TRY(find_kept(reader, offered_name(stored, i), &value));
        if (!value->is_stored)
            decoder_add_result(reader->decoder, value, value->name)->binary |=
                reader->source->binary_outputs;
    }
    return add_stores(reader, reader->source, true);
}

// With no list, the reply has the loss, and what is named and then neither read nor stored.
static void keep_loose_ends(const Reader *reader) {
    const Program *program = program_of(reader);
    for (Value *value = program->values; value < program->values + program->value_count; value++)
        if (value_is_computed(value) && (!value->is_read || value == program->loss) &&
            !value->is_stored && scope_find(&reader->names, value->name) == value)
            decoder_add_result(reader->decoder, value, value->name);
}

Status reader_keep_outputs(Reader *reader) {
    const InferRequest *request = reader->decoder->request;
    const StoredProgram *stored = reader->decoder->invocation->stored;
    TRY(stored ? keep_offered(reader, stored) : add_stores(reader, request, false));
    for (size_t i = 0; i < request->output_count; i++) {
        Value *value = NULL;
        TRY(find_kept(reader, request->outputs[i].name, &value));
        TRY(decoder_add_listed_result(reader->decoder, value, &request->outputs[i]));
    }
    if (!stored && request->output_count == 0) keep_loose_ends(reader);
    Value *loss = program_of(reader)->loss;
    if (loss && value_is_computed(loss) && !loss->is_returned)
        decoder_add_result(reader->decoder, loss, NULL);
    return STATUS_OK;
}
