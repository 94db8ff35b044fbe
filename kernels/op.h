// The op table. A row is all that the daemon knows of an op: its metadata, its validation and its
// `_grad` sibling follow from it. Each file in a folder of kernels/ops/ defines one, `op_FILENAME`.
#pragma once

#include "kernels/backend.h"
#include "kernels/symbols.h"

#include <float.h>

enum { MAX_OPS = 256, MAX_INPUTS = 5, MAX_OUTPUTS = 3, MAX_PARAMETERS = 8 };

// Which types a port takes, and which one inline data gets if it names none.
typedef enum {
    PORT_FLOAT,      // the float type that the call's float inputs share
    PORT_INDEX,      // any integer type; INT64
    PORT_TARGET,     // class indices, or probabilities if it has the first input's rank
    PORT_NUMBER,     // any number type; INT64 or FP64, as the text needs
    PORT_BOUNDARIES, // the same, but the first input's type if that is a given float type
    PORT_FLAGS,      // any type
    PORT_ANY,        // any type, for data that is only moved or converted
    // These share a type too, to which a graph first converts any integers and flags among them.
    PORT_REAL,       // a float type
    PORT_ARITHMETIC, // a float or an integer type
    PORT_OPERAND,    // any type
} PortKind;

static inline bool port_is_promoted(PortKind kind) {
    return kind == PORT_REAL || kind == PORT_ARITHMETIC || kind == PORT_OPERAND;
}

// What becomes of a gradient that reaches a float input whose value is being trained.
typedef enum {
    DERIVATIVE_REFUSED,  // there is no rule, so the program is an error
    DERIVATIVE_CONSTANT, // it stops, by the op's definition
    DERIVATIVE_COMPUTED, // the op's backward function gives it, or its rule in the graph
} Derivative;

typedef struct {
    const char *name;
    PortKind kind;
    int rank; // 0: any
    bool optional;
    Derivative derivative; // of an input
    // The port's name in `OP_grad`: of an input's gradient, if that returns it, or of an output's
    // upstream gradient.
    const char *gradient;
    bool is_generator; // of random numbers, which a run advances
} Port;

// For an input whose gradient `OP_grad` returns.
#define GRADIENT(name) .derivative = DERIVATIVE_COMPUTED, .gradient = (name)

typedef enum {
    PARAMETER_REAL,
    PARAMETER_INTEGER,
    PARAMETER_FLAG,
    PARAMETER_CHOICE,
    PARAMETER_DATATYPE,
    PARAMETER_SHAPE,      // a pattern, held in the call's `pattern`
    PARAMETER_DIMENSIONS, // one or a list, held in the call's `dimensions`
    PARAMETER_PAIR,       // for the height and the width: two whole numbers, or one for both
} ParameterKind;

// Each may count from the end.
typedef struct {
    int count;
    int items[MAX_RANK];
} Dimensions;

// The two numbers of a pair, each below this, are held as one.
enum { PAIR_BASE = 1 << 24 };
#define PAIR(height, width) ((double)(height) * PAIR_BASE + (double)(width))

// 0 gives the height's, and 1 the width's.
static inline size_t pair_at(double pair, int position) {
    return position == 0 ? (size_t)pair / PAIR_BASE : (size_t)pair % PAIR_BASE;
}

// Every value is held as a double; a choice as its index.
typedef struct {
    const char *name;
    ParameterKind kind;
    double fallback; // NaN: the caller must give it; infinity: it has no value unless given
    double lowest;
    double highest;
    const char *const *choices; // ends in NULL
} Parameter;

#define ABOVE_ZERO DBL_MIN
#define BELOW_ONE (1 - DBL_EPSILON / 2)
#define LARGEST_INTEGER (0x1p53 - 1)

// clang-format off
#define RANGE_PARAMETER(name, fallback, low, high) {name, PARAMETER_REAL, fallback, low, high, NULL}
#define REAL_PARAMETER(name, fallback) RANGE_PARAMETER(name, fallback, -DBL_MAX, DBL_MAX)
#define INTEGER_PARAMETER(name, fallback, low, high) {name, PARAMETER_INTEGER, fallback, low, high, NULL}
#define FLAG_PARAMETER(name, fallback) {name, PARAMETER_FLAG, fallback, 0, 1, NULL}
#define CHOICE_PARAMETER(name, fallback, choices) {name, PARAMETER_CHOICE, fallback, 0, 0, choices}
#define DIMENSIONS_PARAMETER(name, fallback) {name, PARAMETER_DIMENSIONS, fallback, -MAX_RANK, MAX_RANK - 1, NULL}
#define PAIR_PARAMETER(name, fallback, low) {name, PARAMETER_PAIR, fallback, low, PAIR_BASE - 1, NULL}
#define NO_PARAMETERS {0}
// clang-format on

typedef struct Op Op;

// One use of an op. The caller fills the first part, op_infer() the datatypes and shapes of the
// second, op_prepare() the scratch's size, and the caller then gives them memory.
typedef struct {
    const Op *op;
    const Backend *backend;
    Symbols *symbols; // of the inputs' dimensions; NULL if all are known
    Tensor inputs[MAX_INPUTS];
    double parameters[MAX_PARAMETERS];
    Shape pattern;
    Dimensions dimensions;
    bool backward;
    unsigned wanted; // bit i: the gradient of input i
    // An absent one counts as 0. If a loss has none at all, that of its first output is 1.
    Tensor upstream[MAX_OUTPUTS];

    Tensor outputs[MAX_OUTPUTS]; // backward writes them only for a loss
    Tensor gradients[MAX_INPUTS];
    size_t scratch_bytes;
    void *scratch;
} Call;

struct Op {
    const char *name;
    const char *summary;
    // Each list ends at the first entry without a name.
    Port inputs[MAX_INPUTS + 1];
    Port outputs[MAX_OUTPUTS + 1];
    Parameter parameters[MAX_PARAMETERS + 1];
    bool is_loss;
    // It fuses: on floats and flags it queues only maps and elementwise work, over whole tensors.
    bool is_elementwise;
    bool is_view; // where the output has the input's datatype, it has its bytes too

    // The shape rule: checks what the ports cannot say, and describes the outputs. A dimension may
    // be a symbol, so it is compared and combined through symbols.h.
    Status (*infer)(Call *call);
    // With all dimensions known: sizes the scratch, and loads any library. May be NULL.
    Status (*prepare)(Call *call);
    // NULL: a graph makes it of other ops.
    void (*forward)(Lane *lane, const Call *call);
    // NULL: a graph makes its gradients, if it has any, of other ops.
    void (*backward)(Lane *lane, const Call *call);
    // For rows that share their family's functions.
    const Formula *forward_formula;
    const Formula *backward_formula;
    const Formula *target_formula; // a loss's gradient by y_true
    unsigned variant;              // what else those functions need to know
};

// In order of name.
size_t op_count(void);
const Op *op_at(size_t index);
const Op *op_find(const char *name);
bool op_has_gradient(const Op *op);

// A call with no inputs yet, and the default parameters.
Call op_call(const Op *op, const Backend *backend);
// Checks the inputs' types and shapes, and describes what the call writes.
Status op_infer(Call *call);
Status op_prepare(Call *call);
void op_launch(Lane *lane, const Call *call);
// The error for a gradient that reaches an input with DERIVATIVE_REFUSED.
Status op_refuse_gradient(const char *input);
// The error for a fault that one of the op's kernels recorded.
Status op_explain_fault(const Op *op, Fault fault);

// For shape rules.
Status op_check_same_shape(const Call *call, int input, int other);
// Reads a `dim` parameter, which may count from the end.
Status op_dimension(const Call *call, int parameter, int *dimension);
// The same, once that has accepted it.
int op_checked_dimension(const Call *call, int parameter);
// Checks the call's `dimensions` for a tensor of that rank: each is in range, and none comes twice.
Status op_check_dimensions(const Call *call, int parameter, int rank);
// One of them, counted from the start.
int op_dimension_at(const Call *call, int position, int rank);
// A bit for each of them.
unsigned op_dimension_bits(const Call *call, int rank);
// The shape rule of an op whose output is like its first input.
Status op_infer_like_input(Call *call);
// A map over the first input's type and shape, with the call's parameters.
Map op_map(const Call *call, const Formula *formula);

static inline Tensor tensor_like(const Tensor *tensor) {
    const Tensor like = {NULL, tensor->datatype, tensor->shape};
    return like;
}
