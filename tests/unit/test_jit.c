// The GPU's run-time compiler, as far as it goes with no GPU: a loader that only counts stands in.
#include "daemon/graph/builder.h"
#include "daemon/runtime/compile_budget.h"
#include "kernels/jit/binary_cache.h"
#include "kernels/jit/nvrtc.h"
#include "kernels/jit/source.h"
#include "tests/unit/device.h"
#include "tests/unit/random_graph.h"

#include <glob.h>
#include <stdio.h>
#include <unistd.h>

static Backend *cpu;
static int toolkit_major;
static size_t loaded;

static void need_nvrtc(void) {
    for (int major = 12; toolkit_major == 0 && major < 20; major++) {
        Nvrtc *nvrtc = NULL;
        if (nvrtc_open(major, 90, &nvrtc) == STATUS_OK) toolkit_major = major;
        nvrtc_close(nvrtc);
    }
    if (toolkit_major == 0) skip_because("there is no NVRTC");
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip_because("NVRTC is not built for a sanitizer");
#endif
}

static Status count_load(Backend *backend, const void *binary, void **module, void **function) {
    (void)backend;
    if (memcmp(binary, "\177ELF", 4) != 0) return fail(STATUS_INTERNAL, "it is no binary");
    __atomic_fetch_add(&loaded, 1, __ATOMIC_RELAXED);
    *module = *function = &loaded;
    return STATUS_OK;
}

static void count_unload(Backend *backend, void *module) {
    (void)backend;
    (void)module;
    loaded--;
}

// From now on the CPU's plans list kernels, as a GPU's do.
static Compiler *use_compiler(int major, int architecture) {
    compiler_destroy(cpu->compiler);
    cpu->compiler = NULL;
    assert_ok(compiler_create((ModuleLoader){cpu, major, architecture, count_load, count_unload},
                              &cpu->compiler));
    return cpu->compiler;
}

// mean(softplus(x * factor, beta) * w), for x [rows, columns] and w [columns].
static Plan *plan_formula(Graph *graph, size_t rows, size_t columns, double factor, double beta) {
    *graph = (Graph){0};
    InputSpec inputs[] = {{"x", FLOATS(rows, columns)}, {"w", FLOATS(columns)}};
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        const ValueId id = add_input(graph, "a name that a client wrote");
        graph->values[id].type = inputs[i].type;
    }
    Builder b = {graph, "a step that a client wrote"};
    const ValueId scaled = binary(&b, "mul", graph->inputs[0], constant(&b, factor, DATATYPE_FP32));
    const ValueId curved = build(&b, "softplus", ON(scaled), WITH({"beta", beta}));
    const Output loss = {unary(&b, "mean", binary(&b, "mul", curved, graph->inputs[1]))};
    assert_ok(b.status);
    return make_plan(graph, inputs, &loss, 1, NULL);
}

static void plan_and_drop(size_t rows, size_t columns, double factor, double beta) {
    Graph graph;
    plan_destroy(plan_formula(&graph, rows, columns, factor, beta));
    graph_free(&graph);
}

TEST(random_graphs_compile_for_old_and_new_cards) {
    need_nvrtc();
    for (uint64_t seed = 1; seed <= 12; seed++) {
        static RandomGraph made;
        Compiler *compiler = use_compiler(toolkit_major, seed % 3 == 0 ? 75 : 90);
        make_random_graph(&made, seed, float_types[seed / 2 % FLOAT_TYPE_COUNT]);
        Plan *plan = plan_random_graph(&made, FUSE_ALWAYS);
        assert_int_equal(compiler_counts(compiler).compiled, plan->kernels.count);
        assert_int_equal(loaded, plan->kernels.count);
        plan_destroy(plan);
        graph_free(&made.graph);
    }
}

static void append_call(Text *source, const Formula *formula) {
    if (!formula) return;
    const char *file = strrchr(formula->file, '/') + 1;
    text_printf(source, "x[%zu] = apply<op_%.*s::%s, 0>({x[0], x[1], x[2], x[3], x[4]}, x);\n",
                source->size, (int)strcspn(file, "."), file, formula->name);
}

TEST(every_elementwise_op_compiles_beside_all_others) {
    need_nvrtc();
    Nvrtc *nvrtc = NULL;
    assert_ok(nvrtc_open(toolkit_major, 90, &nvrtc));
    const char *const precisions[] = {"32", "32\n#define IS_COARSE", "64"};
    for (size_t each = 0; each < COUNT_OF(precisions); each++) {
        Text source = {0};
        Text binary = {0};
        text_printf(
            &source,
            "#define REAL_BITS %s\n#define LANES 4\n#define PACKS 1\n#define IS_FLAT 1\n"
            "#define HOLDS_ROWS 0\n#define JOINS_ROWS 0\n#include \"kernels/jit/reductions.cuh\"\n",
            precisions[each]);
        for (size_t i = 0; i < op_count(); i++)
            if (op_at(i)->is_elementwise && op_at(i)->forward_formula)
                text_printf(&source, "#include \"%s\"\n", op_at(i)->forward_formula->file);
        text_append_string(&source, "__global__ void all(real *x) {\n");
        for (size_t i = 0; i < op_count(); i++) {
            if (!op_at(i)->is_elementwise) continue;
            append_call(&source, op_at(i)->forward_formula);
            append_call(&source, op_at(i)->backward_formula);
            append_call(&source, op_at(i)->target_formula);
        }
        text_append_string(&source, "}\n");
        assert_ok(nvrtc_compile(nvrtc, source.data, &binary));
        text_free(&source);
        text_free(&binary);
    }
    nvrtc_close(nvrtc);
}

TEST(the_source_has_nothing_of_a_clients) {
    compiler_destroy(cpu->compiler);
    cpu->compiler = NULL;
    Graph graph;
    Plan *plan = plan_formula(&graph, 7177, 8191, 31337, 4242);
    Text source = {0};
    assert_int_equal(plan->launch_count, 1);
    const Fusion *fusion = plan->graph.nodes[0].fusion;
    assert_ok(fusion_source(fusion, fusion_form(fusion), &source));
    const char *const given[] = {"client", "7177",     "8191",     "31337",
                                 "4242",   "0x1.092p", "0x1.e9a4p"};
    for (size_t i = 0; i < COUNT_OF(given); i++) assert_null(strstr(source.data, given[i]));
    text_free(&source);
    plan_destroy(plan);
    graph_free(&graph);
}

TEST(new_lengths_and_numbers_compile_nothing) {
    need_nvrtc();
    Compiler *compiler = use_compiler(toolkit_major, 90);
    plan_and_drop(64, 64, 3, 2);
    plan_and_drop(100001, 64, 3, 2);
    plan_and_drop(5, 12345, -0.7, 9);
    assert_int_equal(compiler_counts(compiler).compiled, 1);
}

TEST(a_new_length_of_short_rows_compiles_nothing) {
    need_nvrtc();
    Compiler *compiler = use_compiler(toolkit_major, 90);
    for (size_t columns = 2; columns <= 32; columns++) {
        Graph graph = {0};
        InputSpec input = {"x", FLOATS(1000, columns)};
        const ValueId x = add_input(&graph, "x");
        graph.values[x].type = input.type;
        Builder b = {&graph};
        const Output centered = {binary(&b, "sub", x, reduce(&b, "mean", x, 2))};
        assert_ok(b.status);
        plan_destroy(make_plan(&graph, &input, &centered, 1, NULL));
        graph_free(&graph);
        assert_int_equal(compiler_counts(compiler).compiled, 2);
    }
}

static void expect_start(const char *folder, uint64_t compiled, uint64_t read_from_disk) {
    Compiler *compiler = use_compiler(toolkit_major, 90);
    compiler_set_cache(compiler, folder);
    plan_and_drop(64, 64, 3, 2);
    assert_int_equal(compiler_counts(compiler).compiled, compiled);
    assert_int_equal(compiler_counts(compiler).read_from_disk, read_from_disk);
}

static glob_t files_in(const char *folder) {
    char pattern[256];
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    glob_t found = {0};
    assert_int_equal(glob(pattern, 0, NULL, &found), 0); // NOLINT(concurrency-mt-unsafe)
    return found;
}

static void remove_folder(const char *folder) {
    glob_t found = files_in(folder);
    for (size_t i = 0; i < found.gl_pathc; i++) unlink(found.gl_pathv[i]);
    globfree(&found);
    assert_int_equal(rmdir(folder), 0);
}

TEST(a_later_start_reads_whole_kernels_from_disk_and_compiles_damaged_ones) {
    need_nvrtc();
    char folder[] = "/tmp/tensord-kernels-XXXXXX";
    assert_non_null(mkdtemp(folder));
    expect_start(folder, 1, 0);
    expect_start(folder, 0, 1);
    glob_t found = files_in(folder);
    assert_int_equal(truncate(found.gl_pathv[0], 1000), 0);
    globfree(&found);
    expect_start(folder, 1, 0);
    expect_start(folder, 0, 1);
    expect_start("/dev/null/no/folder", 1, 0);
    remove_folder(folder);
}

TEST(the_disk_keeps_a_bounded_number) {
    char folder[] = "/tmp/tensord-kernels-XXXXXX";
    assert_non_null(mkdtemp(folder));
    Text binary = {0};
    text_append_string(&binary, "a binary");
    for (int i = 0; i < MAX_CACHED_BINARIES; i++) {
        char path[64];
        snprintf(path, sizeof path, "%s/%d.cubin", folder, i);
        fclose(fopen(path, "we"));
    }
    binary_cache_write(folder, (XXH128_hash_t){1, 2}, &binary);
    text_free(&binary);
    assert_true(binary_cache_read(folder, (XXH128_hash_t){1, 2}, &binary));
    text_free(&binary);
    glob_t found = files_in(folder);
    assert_int_equal(found.gl_pathc, MAX_CACHED_BINARIES * 3 / 4 + 1);
    globfree(&found);
    remove_folder(folder);
}

TEST(without_nvrtc_a_plan_is_unfused) {
    Compiler *compiler = use_compiler(1, 90);
    assert_string_equal(compiler_version(compiler, false), "");
    Graph graph;
    Plan *plan = plan_formula(&graph, 64, 64, 3, 2);
    assert_int_equal(plan->launch_count, 4);
    assert_string_equal(compiler_version(compiler, false), "no NVRTC");
    plan_destroy(plan);
    graph_free(&graph);
}

TEST(a_tenant_compiles_for_two_minutes_and_then_a_quarter_of_the_time) {
    CompileBudget budget = {0};
    Nanoseconds compiling = 0;
    Nanoseconds first_refusal = 0;
    for (Nanoseconds now = SECOND; now <= 1120 * SECOND; now += SECOND) {
        if (compile_budget_check(&budget, now) == STATUS_OK) {
            compile_budget_spend(&budget, now, now + SECOND);
            compiling += SECOND;
        } else if (first_refusal == 0) {
            first_refusal = now;
        }
    }
    assert_in_range(first_refusal / SECOND, 120, 123);
    assert_in_range(compiling / SECOND, 120 + 248, 120 + 252);
}

static int open_cpu(void **state) {
    (void)state;
    const Status status = cpu_backend_open(&(CpuOptions){.threads = 1}, &cpu);
    device.backend = cpu;
    return status != STATUS_OK;
}

static int close_cpu(void **state) {
    (void)state;
    compiler_destroy(cpu->compiler);
    cpu->close(cpu);
    return loaded != 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_graphs_compile_for_old_and_new_cards),
        cmocka_unit_test(every_elementwise_op_compiles_beside_all_others),
        cmocka_unit_test(the_source_has_nothing_of_a_clients),
        cmocka_unit_test(new_lengths_and_numbers_compile_nothing),
        cmocka_unit_test(a_new_length_of_short_rows_compiles_nothing),
        cmocka_unit_test(a_later_start_reads_whole_kernels_from_disk_and_compiles_damaged_ones),
        cmocka_unit_test(the_disk_keeps_a_bounded_number),
        cmocka_unit_test(without_nvrtc_a_plan_is_unfused),
        cmocka_unit_test(a_tenant_compiles_for_two_minutes_and_then_a_quarter_of_the_time),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_cpu);
}
