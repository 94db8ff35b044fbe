#include "daemon/durable/model_text.h"

#include "daemon/durable/directory.h"
#include "daemon/store/adapter.h"
#include "protocol/array.h"
#include "protocol/element.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define fail_malformed() fail_damaged("a model is malformed")

void model_print_terms(Text *text, const Model *model) {
    if (model->is_from_repository) text_append_string(text, ",\"repository\":true");
    text_printf(text, ",\"keep\":%zu,\"unloaded\":%s,\"versions\":[", model->keep,
                model->is_unloaded ? "true" : "false");
    for (size_t i = 0; i < model->version_count; i++) {
        text_separate(text);
        text_printf(text, "%" PRIu64, model->versions[i]->number);
    }
    text_append_string(text, "]");
}

void file_print_terms(Text *text, const FileTerms *terms) {
    text_printf(text, ",\"digest\":\"%s\",\"precision\":\"%s\",\"batching\":%s", terms->digest.text,
                precision_name(terms->precision), terms->runs_alone ? "false" : "true");
}

void adaptation_print(Text *text, const Adaptation *adaptation) {
    text_printf(text, ",\"rank\":%zu,\"alpha\":", adaptation->rank);
    elements_print(text, DATATYPE_FP64, &adaptation->alpha, 1);
    text_append_string(text, ",\"targets\":[");
    for (size_t i = 0; i < adaptation->target_count; i++) {
        text_separate(text);
        text_append_quoted(text, adaptation_matrix(adaptation, i)->name);
    }
    text_append_string(text, "]");
}

void adapter_print(Text *text, const Model *model) {
    const Adapter *adapter = model->adapter;
    if (!adapter) return;
    text_append_string(text, ",\"adapter\":{\"base\":");
    text_append_quoted(text, adapter->base.slot->slot.name);
    text_printf(text, ",\"version\":\"%" PRIu64 "\",\"seed\":%" PRIu64,
                adapter->base.pinned->number, adapter->seed);
    adaptation_print(text, model->file->network->adaptation);
    text_append_string(text, "}");
}

Status model_read_terms(json_t *record, ModelTerms *terms) {
    json_int_t keep = USUAL_KEEP;
    int is_unloaded = 0;
    json_t *versions = NULL;
    if (json_unpack(record, "{s?I s?b s?o}", "keep", &keep, "unloaded", &is_unloaded, "versions",
                    &versions) != 0 ||
        keep < 1)
        return fail_malformed();
    const size_t count = versions ? json_array_size(versions) : 1;
    *terms = (ModelTerms){(size_t)keep, is_unloaded, calloc(count + 1, sizeof(uint64_t)), count,
                          json_is_true(json_object_get(record, "repository"))};
    if (!terms->numbers) return fail_out_of_host_memory();
    for (size_t i = 0; i < count; i++) {
        const json_int_t number =
            versions ? json_integer_value(json_array_get(versions, i)) : LIVE_VERSION;
        if (number < 1) return fail_malformed();
        terms->numbers[i] = (uint64_t)number;
    }
    return count > 0 ? STATUS_OK : fail_malformed();
}

Status file_read_terms(json_t *record, FileTerms *terms) {
    const char *digest = NULL;
    const char *precision = NULL;
    int is_batched = 0;
    if (json_unpack(record, "{ss ss sb}", "digest", &digest, "precision", &precision, "batching",
                    &is_batched) != 0)
        return fail_malformed();
    snprintf(terms->digest.text, sizeof terms->digest.text, "%s", digest);
    terms->runs_alone = !is_batched;
    return precision_parse(precision, &terms->precision);
}

Status adaptation_read(json_t *record, AdapterSpec *spec) {
    json_int_t rank = 0;
    json_t *targets = NULL;
    if (json_unpack(record, "{sI sF so}", "rank", &rank, "alpha", &spec->alpha, "targets",
                    &targets) != 0 ||
        rank < 1 || rank > MAX_ADAPTER_RANK)
        return fail_malformed();
    spec->rank = (size_t)rank;
    for (size_t i = 0; i < json_array_size(targets); i++) {
        const char *name = json_string_value(json_array_get(targets, i));
        if (!name) return fail_malformed();
        TRY(ARRAY_APPEND(spec->targets, spec->target_count, name));
    }
    return STATUS_OK;
}

Status adapter_read(json_t *record, AdapterSpec *spec) {
    json_t *adapter = json_object_get(record, "adapter");
    const char *version = NULL;
    json_int_t seed = 0;
    if (json_unpack(adapter, "{ss ss sI}", "base", &spec->base, "version", &version, "seed",
                    &seed) != 0 ||
        !version_parse(version, &spec->version))
        return fail_malformed();
    spec->seed = (uint64_t)seed;
    return adaptation_read(adapter, spec);
}
