#include "kernels/jit/nvrtc.h"

#include "kernels/nvidia_library.h"
#include "protocol/util.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

// NOLINTBEGIN(bugprone-suspicious-missing-comma,bugprone-macro-parentheses)
static const char *const header_names[] = {
#define HEADER(name, text) name,
#include "jit_headers.h"
#undef HEADER
};

static const char *const header_texts[] = {
#define HEADER(name, text) text,
#include "jit_headers.h"
};
// NOLINTEND(bugprone-suspicious-missing-comma,bugprone-macro-parentheses)

typedef struct Program *Program;

// As in nvrtc.h, which a build without the toolkit lacks. Each returns 0 for success.
struct Nvrtc {
    int (*Version)(int *major, int *minor);
    int (*GetNumSupportedArchs)(int *count);
    int (*GetSupportedArchs)(int *architectures);
    int (*CreateProgram)(Program *program, const char *source, const char *name, int header_count,
                         const char *const *texts, const char *const *names);
    int (*CompileProgram)(Program program, int option_count, const char *const *options);
    int (*GetProgramLogSize)(Program program, size_t *size);
    int (*GetProgramLog)(Program program, char *log);
    int (*GetCUBINSize)(Program program, size_t *size);
    int (*GetCUBIN)(Program program, char *binary);
    int (*DestroyProgram)(Program *program);

    char version[32];
    char architecture[32];
    const char *options[8];
    int option_count;
    uint64_t fingerprint;
};

static bool find_functions(Nvrtc *nvrtc, void *library) {
    bool is_whole = true;
#define FIND(name)                                                                                 \
    nvrtc->name = (__typeof__(nvrtc->name))dlsym(library, "nvrtc" #name);                          \
    is_whole &= nvrtc->name != NULL
    FIND(Version);
    FIND(GetNumSupportedArchs);
    FIND(GetSupportedArchs);
    FIND(CreateProgram);
    FIND(CompileProgram);
    FIND(GetProgramLogSize);
    FIND(GetProgramLog);
    FIND(GetCUBINSize);
    FIND(GetCUBIN);
    FIND(DestroyProgram);
    return is_whole;
}

static bool knows(const Nvrtc *nvrtc, int architecture) {
    int known[64] = {0};
    int count = 0;
    if (nvrtc->GetNumSupportedArchs(&count) != 0 || count > (int)COUNT_OF(known) ||
        nvrtc->GetSupportedArchs(known) != 0)
        return false;
    while (count > 0 && known[count - 1] != architecture) count--;
    return count > 0;
}

static uint64_t hash_more(uint64_t hash, const char *text) {
    return XXH3_64bits_withSeed(text, strlen(text), hash);
}

static Status set_up(Nvrtc *nvrtc, int major, int architecture) {
    void *library = NULL;
    TRY(nvidia_library_open("nvrtc", major, &library));
    int minor = 0;
    if (!find_functions(nvrtc, library) || nvrtc->Version(&major, &minor) != 0)
        return fail(STATUS_UNSUPPORTED, "NVRTC lacks a function; install a later one");
    snprintf(nvrtc->version, sizeof nvrtc->version, "NVRTC %d.%d", major, minor);
    if (!knows(nvrtc, architecture))
        return fail(STATUS_UNSUPPORTED, "%s does not know sm_%d; install a later one",
                    nvrtc->version, architecture);
    snprintf(nvrtc->architecture, sizeof nvrtc->architecture, "-arch=sm_%d", architecture);
    // As in kernels.mk. The last came with 12.4, and saves time.
    const char *const options[] = {nvrtc->architecture, "-std=c++17", "-prec-div=false",
                                   "-prec-sqrt=false",  "-w",         "-minimal"};
    memcpy((void *)nvrtc->options, (const void *)options, sizeof options);
    nvrtc->option_count = (int)COUNT_OF(options) - (major == 12 && minor < 4);
    uint64_t hash = hash_more(0, nvrtc->version);
    for (size_t i = 0; i < COUNT_OF(options); i++) hash = hash_more(hash, options[i]);
    for (size_t i = 0; i < COUNT_OF(header_texts); i++) hash = hash_more(hash, header_texts[i]);
    nvrtc->fingerprint = hash;
    return STATUS_OK;
}

Status nvrtc_open(int major, int architecture, Nvrtc **opened) {
    Nvrtc *nvrtc = calloc(1, sizeof *nvrtc);
    if (!nvrtc) return fail_out_of_host_memory();
    const Status status = set_up(nvrtc, major, architecture);
    if (status == STATUS_OK)
        *opened = nvrtc;
    else
        free(nvrtc);
    return status;
}

void nvrtc_close(Nvrtc *nvrtc) {
    free(nvrtc);
}

const char *nvrtc_version(const Nvrtc *nvrtc) {
    return nvrtc->version;
}

uint64_t nvrtc_fingerprint(const Nvrtc *nvrtc) {
    return nvrtc->fingerprint;
}

static Status take(Program program, int (*get_size)(Program, size_t *), int (*get)(Program, char *),
                   Text *text) {
    size_t size = 0;
    char *room = get_size(program, &size) == 0 ? text_reserve(text, size) : NULL;
    if (!room || get(program, room) != 0) return fail_out_of_host_memory();
    text_commit(text, size);
    return STATUS_OK;
}

static Status explain_failure(const Nvrtc *nvrtc, Program program) {
    Text log = {0};
    Status status = take(program, nvrtc->GetProgramLogSize, nvrtc->GetProgramLog, &log);
    if (status == STATUS_OK)
        status = fail(STATUS_INTERNAL,
                      "%s cannot compile a fused kernel (--fusion off runs without any): %.700s",
                      nvrtc->version, log.data);
    text_free(&log);
    return status;
}

Status nvrtc_compile(const Nvrtc *nvrtc, const char *source, Text *binary) {
    Program program = NULL;
    if (nvrtc->CreateProgram(&program, source, "fusion.cu", (int)COUNT_OF(header_names),
                             header_texts, header_names) != 0)
        return fail_out_of_host_memory();
    const Status status = nvrtc->CompileProgram(program, nvrtc->option_count, nvrtc->options) == 0
                              ? take(program, nvrtc->GetCUBINSize, nvrtc->GetCUBIN, binary)
                              : explain_failure(nvrtc, program);
    nvrtc->DestroyProgram(&program);
    return status;
}
