#include "kernels/jit/compiler.h"

#include "kernels/jit/binary_cache.h"
#include "kernels/jit/nvrtc.h"
#include "kernels/jit/source.h"
#include "protocol/array.h"

#include <pthread.h>
#include <stdatomic.h>
#include <utlist.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

enum { MOST_THREADS = 4, USUAL_BINARY_BYTES = 32 << 10 };

struct Kernel {
    UT_hash_handle hh;
    Kernel *prev; // among the idle
    Kernel *next;
    size_t users;
    pthread_mutex_t making;
    _Atomic(void *) function; // NULL until it is ready
    void *module;
    char source[];
};

struct Compiler {
    ModuleLoader loader;
    const char *cache_folder;
    _Atomic uint64_t compiled;
    _Atomic uint64_t read_from_disk;

    pthread_mutex_t finding;
    atomic_bool has_looked;
    Outcome found;
    Nvrtc *nvrtc;

    pthread_mutex_t mutex;
    Kernel *table;
    Kernel *idle; // oldest first
    size_t idle_count;
};

Status compiler_create(ModuleLoader loader, Compiler **created) {
    *created = malloc(sizeof **created);
    if (!*created) return fail_out_of_host_memory();
    **created = (Compiler){loader, .finding = PTHREAD_MUTEX_INITIALIZER,
                           .mutex = PTHREAD_MUTEX_INITIALIZER};
    return STATUS_OK;
}

// NULL if no more than that many are idle.
static Kernel *take_oldest(Compiler *compiler, size_t kept) {
    pthread_mutex_lock(&compiler->mutex);
    Kernel *kernel = compiler->idle_count > kept ? compiler->idle : NULL;
    if (kernel) {
        DL_DELETE(compiler->idle, kernel);
        HASH_DEL(compiler->table, kernel); // NOLINT(clang-analyzer-*): it is in the table
        compiler->idle_count--;
    }
    pthread_mutex_unlock(&compiler->mutex);
    return kernel;
}

static void drop_idle(Compiler *compiler, size_t kept) {
    for (Kernel *kernel = NULL; (kernel = take_oldest(compiler, kept));) {
        if (kernel->module) compiler->loader.unload(compiler->loader.backend, kernel->module);
        free(kernel);
    }
}

void compiler_destroy(Compiler *compiler) {
    if (!compiler) return;
    drop_idle(compiler, 0);
    nvrtc_close(compiler->nvrtc);
    free(compiler);
}

void compiler_set_cache(Compiler *compiler, const char *folder) {
    compiler->cache_folder = folder;
}

Status compiler_find(Compiler *compiler) {
    const ModuleLoader *loader = &compiler->loader;
    pthread_mutex_lock(&compiler->finding);
    if (!compiler->has_looked)
        outcome_capture(&compiler->found,
                        nvrtc_open(loader->toolkit_major, loader->architecture, &compiler->nvrtc));
    compiler->has_looked = true;
    pthread_mutex_unlock(&compiler->finding);
    return outcome_report(&compiler->found);
}

const char *compiler_version(Compiler *compiler, bool looks) {
    if (looks) compiler_find(compiler);
    if (!compiler->has_looked) return "";
    return compiler->nvrtc ? nvrtc_version(compiler->nvrtc) : "no NVRTC";
}

CompilerCounts compiler_counts(Compiler *compiler) {
    return (CompilerCounts){compiler->compiled, compiler->read_from_disk};
}

// NULL if the host is out of memory.
static Kernel *find_or_add(Compiler *compiler, const Text *source) {
    Kernel *kernel = NULL;
    HASH_FIND(hh, compiler->table, source->data, (unsigned)source->size, kernel);
    if (kernel && kernel->users == 0) {
        DL_DELETE(compiler->idle, kernel);
        compiler->idle_count--;
    }
    if (kernel) return kernel;
    kernel = malloc(sizeof *kernel + source->size + 1);
    if (!kernel) return NULL;
    *kernel = (Kernel){.making = PTHREAD_MUTEX_INITIALIZER};
    memcpy(kernel->source, source->data, source->size + 1);
    HASH_ADD_KEYPTR(hh, compiler->table, kernel->source, (unsigned)source->size, kernel);
    if (kernel->hh.tbl) return kernel;
    free(kernel);
    return NULL;
}

// Unloading waits for the device, so that is left to whoever compiles next.
static void release(Compiler *compiler, Kernel *kernel) {
    pthread_mutex_lock(&compiler->mutex);
    const bool is_idle = --kernel->users == 0;
    const bool is_dropped = is_idle && !kernel->function;
    if (is_dropped) {
        HASH_DEL(compiler->table, kernel); // NOLINT(clang-analyzer-*): it is in the table
    } else if (is_idle) {
        DL_APPEND(compiler->idle, kernel);
        compiler->idle_count++;
    }
    pthread_mutex_unlock(&compiler->mutex);
    if (is_dropped) free(kernel);
}

static Status add_source(KernelSet *set, const Text *source, Kernel **kernel) {
    for (size_t i = 0; i < set->count; i++) {
        *kernel = set->items[i];
        if (strcmp((*kernel)->source, source->data) == 0) return STATUS_OK;
    }
    if (set->count == MAX_KERNELS_IN_SET)
        return fail(STATUS_TOO_LARGE, "a plan has at most %d kernels", MAX_KERNELS_IN_SET);
    Compiler *compiler = set->compiler;
    pthread_mutex_lock(&compiler->mutex);
    *kernel = find_or_add(compiler, source);
    if (*kernel) (*kernel)->users++;
    pthread_mutex_unlock(&compiler->mutex);
    if (!*kernel) return fail_out_of_host_memory();
    const Status status = ARRAY_APPEND(set->items, set->count, *kernel);
    if (status != STATUS_OK) release(compiler, *kernel);
    return status;
}

static Status add_form(KernelSet *set, const Fusion *fusion, Form form, Kernel **kernel) {
    Text source = {0};
    Status status = fusion_source(fusion, form, &source);
    if (status == STATUS_OK) status = add_source(set, &source, kernel);
    text_free(&source);
    return status;
}

// Short rows have two kernels. They are made together, so that a new length compiles nothing.
Status kernel_set_add(KernelSet *set, Compiler *compiler, Fusion *fusion) {
    set->compiler = compiler;
    const Form form = fusion_form(fusion);
    Kernel *twin = NULL;
    if (form.has_short_rows) TRY(add_form(set, fusion, fusion_twin_form(fusion), &twin));
    return add_form(set, fusion, form, &fusion->kernel);
}

bool kernel_set_is_ready(const KernelSet *set) {
    for (size_t i = 0; i < set->count; i++)
        if (!set->items[i]->function) return false;
    return true;
}

static Status find_binary(Compiler *compiler, const char *source, Text *binary) {
    const char *folder = compiler->cache_folder;
    const XXH128_hash_t key =
        XXH3_128bits_withSeed(source, strlen(source), nvrtc_fingerprint(compiler->nvrtc));
    if (folder && binary_cache_read(folder, key, binary)) {
        compiler->read_from_disk++;
        return STATUS_OK;
    }
    TRY(nvrtc_compile(compiler->nvrtc, source, binary));
    compiler->compiled++;
    if (folder) binary_cache_write(folder, key, binary);
    return STATUS_OK;
}

static Status make(Compiler *compiler, Kernel *kernel) {
    Text binary = {0};
    void *function = NULL;
    Status status = find_binary(compiler, kernel->source, &binary);
    if (status == STATUS_OK)
        status = compiler->loader.load(compiler->loader.backend, binary.data, &kernel->module,
                                       &function);
    if (status == STATUS_OK) kernel->function = function;
    text_free(&binary);
    return status;
}

typedef struct {
    const KernelSet *set;
    atomic_size_t *next;
    pthread_t thread;
    Outcome outcome;
} Maker;

static void *make_some(void *context) {
    Maker *maker = context;
    const KernelSet *set = maker->set;
    Status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && (i = (*maker->next)++) < set->count;) {
        Kernel *kernel = set->items[i];
        pthread_mutex_lock(&kernel->making);
        if (!kernel->function) status = make(set->compiler, kernel);
        pthread_mutex_unlock(&kernel->making);
    }
    outcome_capture(&maker->outcome, status);
    return NULL;
}

// Each has a thread of its own, since NVRTC needs more stack than a connection's has.
Status kernel_set_make_ready(const KernelSet *set) {
    if (kernel_set_is_ready(set)) return STATUS_OK;
    TRY(compiler_find(set->compiler));
    drop_idle(set->compiler, MAX_IDLE_KERNELS);
    atomic_size_t next = 0;
    Maker makers[MOST_THREADS];
    size_t count = 0;
    for (; count < min_size(set->count, MOST_THREADS); count++) {
        makers[count] = (Maker){set, &next};
        if (pthread_create(&makers[count].thread, NULL, make_some, &makers[count]) != 0) break;
    }
    if (count == 0) return fail(STATUS_BUSY, "there is no thread to compile a fused kernel with");
    for (size_t i = 0; i < count; i++) pthread_join(makers[i].thread, NULL);
    for (size_t i = 0; i < count; i++) TRY(outcome_report(&makers[i].outcome));
    return STATUS_OK;
}

size_t kernel_set_bytes(const KernelSet *set) {
    return set->count * USUAL_BINARY_BYTES;
}

void kernel_set_free(KernelSet *set) {
    for (size_t i = 0; i < set->count; i++) release(set->compiler, set->items[i]);
    free((void *)set->items);
    *set = (KernelSet){0};
}

void *kernel_function(const Kernel *kernel) {
    return kernel->function;
}
