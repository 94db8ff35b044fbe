// The kernels of a GPU's fusions: found by their source, compiled once, and shared by all plans.
//
// A plan first lists its kernels, which is quick, and then makes them ready with no lock held. It
// never runs unfused meanwhile, so its results have the same bits from the first.
#pragma once

#include "kernels/fusion.h"

enum { MAX_KERNELS_IN_SET = 128, MAX_IDLE_KERNELS = 512 };

// The device's part.
typedef struct {
    Backend *backend;
    int toolkit_major;
    int architecture;
    Status (*load)(Backend *backend, const void *binary, void **module, void **function);
    void (*unload)(Backend *backend, void *module);
} ModuleLoader;

typedef struct Kernel Kernel;

// Zero is an empty one.
typedef struct {
    Compiler *compiler;
    Kernel **items; // each once
    size_t count;
} KernelSet;

typedef struct {
    uint64_t compiled;
    uint64_t read_from_disk;
} CompilerCounts;

Status compiler_create(ModuleLoader loader, Compiler **created);
// Takes NULL. No set may be left.
void compiler_destroy(Compiler *compiler);
// Before any use. The folder outlives it; with none, nothing is kept on disk.
void compiler_set_cache(Compiler *compiler, const char *folder);
// Looks for NVRTC the first time, and fails as that did. The answer never changes.
Status compiler_find(Compiler *compiler);
// NVRTC's version, or "no NVRTC". It is empty before anything has looked, unless it `looks`.
const char *compiler_version(Compiler *compiler, bool looks);
CompilerCounts compiler_counts(Compiler *compiler);

// Gives the fusion its kernel. STATUS_TOO_LARGE says that the set is full.
Status kernel_set_add(KernelSet *set, Compiler *compiler, Fusion *fusion);
bool kernel_set_is_ready(const KernelSet *set);
// Compiles or reads what is missing, on a few threads.
Status kernel_set_make_ready(const KernelSet *set);
// About what its kernels take of the host's memory.
size_t kernel_set_bytes(const KernelSet *set);
void kernel_set_free(KernelSet *set);

// What the loader gave, for one that is ready.
void *kernel_function(const Kernel *kernel);
