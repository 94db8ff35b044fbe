#include "daemon/durable/model_text.h"

#include "daemon/durable/directory.h"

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
