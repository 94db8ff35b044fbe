// The command line. Each option is also an environment variable, over which it wins.
#pragma once

#include "kernels/backend.h"

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

enum { MAX_LISTENERS = 16, MAX_ADDRESS = 320 };

typedef enum { DEVICE_AUTO, DEVICE_CPU, DEVICE_CUDA } DeviceKind;

typedef struct {
    DeviceKind kind;
    int index;
} DeviceChoice;

typedef struct {
    char items[MAX_LISTENERS][MAX_ADDRESS];
    size_t count;
} Addresses;

typedef struct {
    Addresses listen;
    unsigned socket_mode;       // 0: as the umask leaves it
    const char *metrics_listen; // NULL: none
    DeviceChoice device;
    size_t memory_limit;      // 0: most of the device's memory
    size_t host_memory_limit; // 0: from the cgroup
    size_t max_body;          // 0: the memory limit
    size_t max_json;
    size_t max_connections;
    size_t max_queue;
    size_t max_tensors;
    const char *state_dir;            // NULL: it is ephemeral
    char default_state_dir[PATH_MAX]; // empty unless that is what the former points to
    const char *check_state;
    const char *salvage;
    const char *model_repository;
    const char *tenants;
    const char *tls_cert;
    const char *tls_key;
    size_t checkpoint_interval; // this and the timeouts are in seconds
    size_t drain_timeout;
    size_t header_timeout;
    size_t body_timeout;
    size_t reply_timeout;
    size_t idle_timeout;
    size_t slow_request; // in milliseconds; 0: none is logged
    size_t parent;       // a process id; 0: none
    size_t threads;      // 0: one for each core
    const char *cpu_instructions;
    FusionPolicy fusion;
    const char *kernel_cache; // NULL: none
    char default_kernel_cache[PATH_MAX];
    bool ephemeral;
    bool defers;
    bool replay_anyway;
    bool logs_json;
    bool no_auth;
    bool allow_shared_memory;
    bool check;
    bool help;
    bool version;
} Options;

// The options keep pointers into `argv` and the environment.
Status options_parse(Options *options, int argc, char **argv);
void options_print_help(FILE *file);

// "sync" or "deferred".
Status durability_parse(const char *text, bool *defers);

// 4096, 512M or 2G.
Status size_parse(const char *text, size_t *bytes);
