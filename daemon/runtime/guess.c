#include "daemon/runtime/guess.h"

#include "daemon/graph/attention_node.h"
#include "daemon/graph/image_nodes.h"

#include <math.h>

// Of one core or multiprocessor. Times are in nanoseconds.
typedef struct {
    double launch;
    double per_element;
    double per_multiply_add;
    double elements_at_once; // fewer keep no second processor busy
    double results_at_once;  // the same for a product
} Speeds;

static const Speeds core = {200, 0.5, 0.05, 1 << 17, 1 << 18};
static const Speeds multiprocessor = {2000, 0.5, 0.006, 1 << 14, 1 << 12};

static const Speeds *speeds_of(const Backend *backend) {
    return backend->is_host ? &core : &multiprocessor;
}

static Guess spread(double work, double parts, const Backend *backend) {
    const double processors = fmax(backend->processors, 1);
    const double busy = fmin(fmax(parts, 1), processors);
    const double launch = speeds_of(backend)->launch;
    return (Guess){launch + work / busy, ((backend->is_host ? launch : 0) + work) / processors};
}

static double elements_of(const Graph *graph, const ValueId *ids, size_t count) {
    double elements = 0;
    for (size_t i = 0; i < count; i++)
        if (graph_has(graph, ids[i]))
            elements += (double)shape_count(&graph_type(graph, ids[i])->shape);
    return elements;
}

static double matrix_elements(const Graph *graph, ValueId id) {
    const Shape *shape = &graph_type(graph, id)->shape;
    double elements = 1;
    for (int i = shape->rank - 1; i >= 0 && i >= shape->rank - 2; i--)
        elements *= (double)shape->dims[i];
    return elements;
}

static bool multiplies_matrices(const Node *node) {
    return node_is(node, "linear") || node_is(node, "linear_grad") || node_is(node, "matmul") ||
           node_is(node, "product");
}

static double multiply_add_time(const Graph *graph, const Node *node, const Backend *backend) {
    enum { TENSOR_CORE_GAIN = 8 }; // at least
    const bool is_half = datatype_is_half(graph_type(graph, node->outputs[0])->datatype);
    return speeds_of(backend)->per_multiply_add /
           (is_half && !backend->is_host ? TENSOR_CORE_GAIN : 1);
}

// In passes over memory, for the ops on which a core spends far more than one.
static double effort_of(const Node *node, const Backend *backend) {
    static const struct {
        const char *op;
        double passes;
    } table[] = {{"categorical", 150}, {"normal", 150}, {"quantile_boundaries", 15},
                 {"randint", 25},      {"topk", 100},   {"uniform", 25}};
    for (size_t i = 0; backend->is_host && i < COUNT_OF(table); i++)
        if (node_is(node, table[i].op)) return table[i].passes;
    return 1;
}

Guess guess_node(const Graph *graph, const Node *node, const Backend *backend) {
    const Speeds *speeds = speeds_of(backend);
    const double results = elements_of(graph, node->outputs, node->output_count);
    const double elements = elements_of(graph, node->inputs, node->input_count) + results;
    double work = elements * speeds->per_element * effort_of(node, backend);
    // A core takes about as long for each of a fusion's instructions as for a pass over memory.
    if (node->fusion && backend->is_host)
        work +=
            (double)(node->fusion->count * node->fusion->instruction_count) * speeds->per_element;
    work += attention_multiply_adds(graph, node) * multiply_add_time(graph, node, backend);
    const double multiply_adds = window_multiply_adds(graph, node);
    work += multiply_adds * multiply_add_time(graph, node, backend);
    if (multiply_adds > 0)
        return spread(work, work / speeds->per_element / speeds->elements_at_once, backend);
    if (!multiplies_matrices(node))
        return spread(work, elements / speeds->elements_at_once, backend);
    // A gradient's last input has the product's shape, and it makes two products of that size.
    const bool is_backward = node->op->is_backward;
    const ValueId product = is_backward ? node->inputs[node->input_count - 1] : node->outputs[0];
    // [m,k] and [k,n] give [m,n], whichever of them are transposed.
    const double depth =
        sqrt(matrix_elements(graph, node->inputs[0]) * matrix_elements(graph, node->inputs[1]) /
             fmax(matrix_elements(graph, product), 1));
    work += elements_of(graph, &product, 1) * depth * multiply_add_time(graph, node, backend) *
            (1 + is_backward);
    const double streams = backend->is_host ? 0 : elements / speeds->elements_at_once;
    return spread(work, fmax(results / speeds->results_at_once, streams), backend);
}

Guess guess_update(size_t elements, const Backend *backend) {
    enum { ADAM_ACCESSES = 7 };
    const Speeds *speeds = speeds_of(backend);
    return spread((double)elements * ADAM_ACCESSES * speeds->per_element / 2,
                  (double)elements / speeds->elements_at_once, backend);
}

void guess_set_cost(Guess guess, Cost *cost) {
    enum { LEAST_LOAD = WHOLE_DEVICE / 16 };
    const double part = guess.time > 0 ? guess.full_time / guess.time : 0;
    // Work that fills most of the device leaves no useful room.
    const unsigned load = part > 0.75 ? WHOLE_DEVICE : (unsigned)ceil(part * WHOLE_DEVICE);
    cost_guess(cost, (Nanoseconds)fmin(guess.time, 1e6 * SECOND),
               (unsigned)max_size(load, LEAST_LOAD));
}

static void add(Guess *sum, Guess more) {
    sum->time += more.time;
    sum->full_time += more.full_time;
}

void plan_guess_cost(Plan *plan) {
    const Graph *graph = &plan->graph;
    Guess guess = {0};
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (!node_is_view(graph, node)) add(&guess, guess_node(graph, node, plan->backend));
    plan->guessed_time = guess.time;
    size_t trained = 0;
    for (size_t i = 0; i < plan->trained_count; i++)
        trained += shape_count(&plan_input_type(plan, plan->trained[i])->shape);
    add(&guess, guess_update(trained, plan->backend));
    guess_set_cost(guess, &plan->cost);
}
