// One optimizer step over any number of tensors, in place. The tables below are all that the
// kernels know of rates and step counts, and they read them from device memory.
#pragma once

#include "kernels/tensor.h"

typedef enum { ALGORITHM_ADAM, ALGORITHM_ADAMW, ALGORITHM_SGD } Algorithm;

typedef struct {
    Algorithm algorithm;
    double lr;
    double beta1;
    double beta2;
    double eps;
    double weight_decay;
    double momentum;
    double dampening;
    bool nesterov;
    bool amsgrad;
    bool maximize;
} UpdateSettings;

// A parameter's state. Each is in the type that the parameter is computed in.
typedef enum {
    STATE_AVERAGE, // Adam's first moment, or SGD's momentum buffer
    STATE_SQUARE_AVERAGE,
    STATE_MAX_SQUARE_AVERAGE,
    STATE_MASTER, // a half-type parameter at full precision
    STATE_COUNT
} StateKind;

typedef enum {
    METHOD_ADAM,
    METHOD_AMSGRAD,
    METHOD_SGD,
    METHOD_MOMENTUM,
    METHOD_NESTEROV
} UpdateMethod;

enum {
    RULE_GRADIENT_SIGN,
    RULE_COUPLED_DECAY,
    RULE_DECOUPLED_DECAY,
    RULE_AVERAGE_KEPT,
    RULE_AVERAGE_ADDED,
    RULE_SQUARE_KEPT,
    RULE_SQUARE_ADDED,
    RULE_ROOT_CORRECTION,
    RULE_EPS,
    RULE_STEP_SIZE,
    RULE_SIZE
};

// Settings and a step count, worked out in double to what the formula multiplies by.
typedef struct {
    UpdateMethod method;
    double coefficients[RULE_SIZE];
} UpdateRule;

typedef struct {
    void *parameter;
    const void *gradient;
    void *state[STATE_COUNT]; // NULL where the rule has no use for it
    size_t count;
    size_t first_chunk; // set by update_add()
    uint32_t rule;      // set by update_add()
    uint8_t datatype;
    uint8_t gradient_datatype;
} UpdateTensor;

// A sum of squares that cannot overflow: `scaled` serves when `plain` has.
typedef struct {
    double plain;
    double scaled;
} Squares;

// Work is dealt out in chunks, none of which spans two tensors.
enum { UPDATE_CHUNK = 4096 };

typedef struct {
    UpdateTensor *tensors;
    size_t tensor_count;
    UpdateRule *rules;
    size_t rule_count;
    size_t chunk_count;
    // Whether any parameter computes in FP32, and in FP64. With neither, it only checks.
    bool has_precision[2];
    double grad_scale;
    double max_grad_norm; // 0: no clipping
    bool check_finite;    // an unusable gradient is a fault
    bool signals_checks;  // for the back end's passes_checks()
    double *grad_norm;    // written when clipping; kernels can address it
    void *scratch;

    // Neighbours mostly share a rule, and working one out costs more than updating a small tensor.
    const UpdateSettings *last_settings;
    int64_t last_steps_taken;
} Update;

bool update_uses_state(const UpdateSettings *settings, Datatype datatype, StateKind state);

// `steps_taken` is the parameter's own count; for SGD, the steps that its momentum has seen.
UpdateRule update_rule(const UpdateSettings *settings, int64_t steps_taken);

Status update_init(Update *update, size_t capacity);
void update_add(Update *update, UpdateTensor tensor, const UpdateSettings *settings,
                int64_t steps_taken);
size_t update_scratch(const Update *update);
void update_free(Update *update);
