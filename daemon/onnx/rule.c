#include "daemon/onnx/rule.h"

const OnnxRule *onnx_rule_find(const char *op_type) {
    static const OnnxRules *const families[] = {
        &layout_rules,     &arithmetic_rules, &product_rules, &indexing_rules,  &reduction_rules,
        &activation_rules, &layer_rules,      &window_rules,  &attention_rules, &resize_rules};
    for (size_t family = 0; family < COUNT_OF(families); family++)
        for (size_t i = 0; i < families[family]->count; i++)
            if (strcmp(families[family]->items[i].op_type, op_type) == 0)
                return &families[family]->items[i];
    return NULL;
}

const AttributeRule *attribute_rule_find(const OnnxRule *rule, const char *name) {
    for (size_t i = 0; i < MAX_ATTRIBUTES && rule->attributes[i].name; i++)
        if (strcmp(rule->attributes[i].name, name) == 0) return &rule->attributes[i];
    return NULL;
}
