// The ONNX reader; then the skeleton, the network and the plans of what it accepts.
#include "daemon/onnx/network.h"
#include "daemon/runtime/execute.h"
#include "tests/fuzz/fuzz.h"

static Status visit_path(void *context, const char *path) {
    (void)context;
    require(path[0] != '/' && !starts_with(path, "../") && !strstr(path, "/../"));
    return STATUS_OK;
}

static void compare_tensors(const OnnxTensor *whole, const OnnxTensor *kept, bool is_weight) {
    require(strcmp(whole->name, kept->name) == 0 && whole->datatype == kept->datatype);
    require(shape_equal(&whole->shape, &kept->shape));
    const size_t bytes = shape_bytes(&whole->shape, whole->datatype);
    if (whole->datatype == DATATYPE_NONE || bytes == 0) return;
    require(is_weight ? !kept->data : memcmp(whole->data, kept->data, bytes) == 0);
}

static void check_skeleton(const OnnxFile *file) {
    bool *is_weight = calloc(file->initializer_count + 1, sizeof *is_weight);
    for (size_t i = 0; i < file->initializer_count; i++) is_weight[i] = i % 2;
    Text bytes = {0};
    OnnxFile *skeleton = NULL;
    require(onnx_write_skeleton(file, is_weight, &bytes) == STATUS_OK);
    const OnnxSource source = {{bytes.data, bytes.size}, .is_skeleton = true};
    require(onnx_read(&source, (Meter){0}, &skeleton) == STATUS_OK);
    require(skeleton->node_count == file->node_count);
    require(skeleton->initializer_count == file->initializer_count);
    for (size_t i = 0; i < file->initializer_count; i++)
        compare_tensors(&file->initializers[i], &skeleton->initializers[i], is_weight[i]);
    for (size_t i = 0; i < file->node_count; i++)
        for (size_t k = 0; k < file->nodes[i].attribute_count; k++)
            compare_tensors(&file->nodes[i].attributes[k].tensor,
                            &skeleton->nodes[i].attributes[k].tensor, false);
    onnx_free(skeleton);
    text_free(&bytes);
    free(is_weight);
}

static Backend *shared_backend(void) {
    static Backend *backend;
    if (!backend) require(cpu_backend_open(&(CpuOptions){.threads = 1}, &backend) == STATUS_OK);
    return backend;
}

static size_t base_bytes(const Plan *plan, size_t base) {
    const Layout *layout = &plan->layout;
    if (base >= layout->first_buffer_base)
        return layout->buffer_sizes[base - layout->first_buffer_base];
    if (base >= FIRST_INPUT_BASE) return type_bytes(plan_input_type(plan, base - FIRST_INPUT_BASE));
    return base == BASE_ARENA ? layout->arena_bytes : layout->staging_bytes;
}

// On zeros, if it is small.
static void run(const Plan *plan) {
    enum { MOST_BYTES = 1 << 20 };
    const size_t count = plan_base_count(plan);
    size_t total = 0;
    for (size_t i = 0; i < count; i++) total += min_size(base_bytes(plan, i), MOST_BYTES);
    if (total >= MOST_BYTES) return;
    char **bases = (char **)calloc(count + 1, sizeof *bases);
    for (size_t i = 0; i < count; i++) {
        const size_t bytes = packed_bytes(base_bytes(plan, i));
        bases[i] = memset(aligned_alloc(PACKED_ALIGNMENT, bytes), 0, bytes);
    }
    Backend *backend = shared_backend();
    Lane *lane = NULL;
    require(backend->open_lane(backend, LANE_COMPUTE, &lane) == STATUS_OK);
    require(plan_run_timed(plan, lane, bases, NULL) != STATUS_INTERNAL);
    backend->close_lane(lane);
    for (size_t i = 0; i < count; i++) free(bases[i]);
    free((void *)bases);
}

// Dimension 0 gets `rows` if it is free, and the others `length`.
static Status give_lengths(ValueType *type, int64_t rows, int64_t length) {
    const Shape pattern = type->shape;
    type->shape = (Shape){0};
    for (int i = 0; i < pattern.rank; i++) {
        const int64_t chosen = i == 0 ? rows : length;
        TRY(shape_append(&type->shape,
                         pattern.dims[i] == FREE_DIMENSION ? chosen : (int64_t)pattern.dims[i]));
    }
    return STATUS_OK;
}

static void plan_for(const Network *network, int64_t rows, int64_t length) {
    const size_t count = network->input_count + network->tensor_count;
    InputSpec *specs = calloc(count + 1, sizeof *specs);
    Output *outputs = calloc(network->output_count + 1, sizeof *outputs);
    ValueId *values = calloc(count + network->output_count + 1, sizeof *values);
    Graph graph = {0};
    bool fits = true;
    for (size_t i = 0; i < count; i++) {
        require(graph_add_input(&graph, "input", 0, &values[i]) == STATUS_OK);
        specs[i] =
            (InputSpec){"input",
                        i < network->input_count ? network->inputs[i].type
                                                 : network->tensors[i - network->input_count].type,
                        .same_as = i};
        fits &= give_lengths(&specs[i].type, rows, length) == STATUS_OK;
    }
    for (size_t i = 0; i < network->output_count; i++) {
        require(graph_add_value(&graph, "output", &values[count + i]) == STATUS_OK);
        outputs[i] = (Output){values[count + i], KEPT_AS_TENSOR};
    }
    const Node node = {network->op, NULL, values, count, values + count, network->output_count};
    require(graph_add_node(&graph, &node) == STATUS_OK);
    const PlanRequest request = {&graph, 1, specs, count, outputs, network->output_count};
    Plan *plan = NULL;
    Status status = fits ? plan_create(&request, shared_backend(), &plan) : STATUS_BAD_SHAPE;
    if (status == STATUS_OK) status = plan_load_literals(plan);
    require(status != STATUS_INTERNAL);
    if (status == STATUS_OK) run(plan);
    plan_destroy(plan);
    graph_free(&graph);
    free(values);
    free(outputs);
    free(specs);
}

static void check_network(const OnnxFile *file, Precision precision) {
    Network *network = NULL;
    const Status status = network_create(file, precision, &network);
    require(status != STATUS_INTERNAL);
    if (status == STATUS_OK) {
        plan_for(network, 1, 0);
        plan_for(network, 33, 8);
    }
    network_release(network);
}

// NOLINTNEXTLINE(readability-non-const-parameter): other fuzzers write to it
void fuzz(char *text, size_t size) {
    static const int64_t external[] = {1, 2, -1, 0, 3, 1, 1, 2};
    const OnnxSource source = {{text, size}, &(OnnxBlob){external, sizeof external, "data"}, 1};
    (void)onnx_visit_locations(source.model, visit_path, NULL);
    OnnxFile *file = NULL;
    if (onnx_read(&source, (Meter){0}, &file) != STATUS_OK) return;
    check_skeleton(file);
    check_network(file, size % 2 ? PRECISION_FP16 : PRECISION_FP32);
    onnx_free(file);
}
