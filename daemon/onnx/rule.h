// How one of ONNX's ops is checked and translated. Each ops_*.c has a table of these.
#pragma once

#include "daemon/graph/builder.h"
#include "protocol/onnx.h"

#include <math.h>

enum { NEWEST_OPSET = 29, MAX_ATTRIBUTES = 10, MAX_FIXED_PORTS = 8 };

// A file that gives any other attribute, or any other value, is refused.
typedef struct {
    const char *name;
    OnnxAttributeKind kind;
    double fallback; // NaN: the file must give it
    double lowest;   // of a number, or of each in a list
    double highest;
    const char *const *choices; // of a string; it ends in NULL, and the first is the default
    bool is_type;               // the number names one
} AttributeRule;

#define REQUIRED NAN
#define ANY_LENGTH (PAIR_BASE - 1)
// clang-format off
#define INTEGER(name, fallback, low, high) {name, ONNX_INT, fallback, low, high}
#define FLAG(name, fallback) INTEGER(name, fallback, 0, 1)
#define ONLY(name, value) INTEGER(name, value, value, value)
#define AXIS(fallback) INTEGER("axis", fallback, -MAX_RANK, MAX_RANK)
#define INTEGERS(name, low, high) {name, ONNX_INTS, 0, low, high}
#define AXES(name) INTEGERS(name, -MAX_RANK, MAX_RANK - 1)
#define NUMBER(name, fallback) {name, ONNX_FLOAT, fallback, -FLT_MAX, FLT_MAX}
#define TYPE(name, fallback) {name, ONNX_INT, fallback, .is_type = true}
#define CHOICE(name, ...) {name, ONNX_STRING, .choices = (const char *const[]){__VA_ARGS__, NULL}}
// clang-format on

// A set of inputs, by position.
#define INPUT(position) (1U << (position))
#define ANY_NUMBER UINT32_MAX

typedef struct Step Step;

// Emits the nodes for one of the file's, and returns its first output.
typedef ValueId Translator(Builder *b, const Step *s);

typedef struct {
    const char *op_type;
    int since; // the oldest opset in which it means what it does in the newest
    struct {
        uint32_t required;
        uint32_t most;
    } inputs;
    Translator *translate; // NULL for Constant
    const char *ours;      // for a translator that several ops share: one of our ops
    AttributeRule attributes[MAX_ATTRIBUTES];
    uint32_t more_outputs; // how many it may have besides the first
    int variant;           // what else a shared translator needs to know

    unsigned shaping;    // the inputs whose values are needed on the host
    unsigned unread;     // those of which only the type is read
    unsigned statistics; // those that are never weights
    uint8_t indices;     // the position of an input that can be out of range, or 0
    bool takes_numbers;  // an input of one element is a constant, whatever its rank
    bool widens;         // it is given half types as FP32, and its results are cast back
} OnnxRule;

typedef struct {
    const OnnxRule *items;
    size_t count;
} OnnxRules;

extern const OnnxRules activation_rules, arithmetic_rules, attention_rules, indexing_rules,
    layer_rules, layout_rules, product_rules, reduction_rules, resize_rules, window_rules;

// NULL if there is none.
const OnnxRule *onnx_rule_find(const char *op_type);
const AttributeRule *attribute_rule_find(const OnnxRule *rule, const char *name);

static inline bool has_input(unsigned inputs, size_t position) {
    return position < MAX_FIXED_PORTS && (inputs & INPUT(position));
}
