// What a test shares, through a file, with a daemon that is linked against inject.c.
#pragma once

#include <stdatomic.h>
#include <stddef.h>

#define FAULTS_VARIABLE "TENSORD_TEST_FAULTS"

typedef enum {
    FAULT_HOST_MEMORY,
    FAULT_DEVICE_MEMORY,
    FAULT_DISK,
    FAULT_DISK_FULL,
    FAULT_DEVICE_WORK, // which costs the device, as it does on a GPU
} InjectedFault;

typedef struct {
    _Atomic InjectedFault kind;
    atomic_int countdown;     // the call of that kind that finds it at 1 fails
    atomic_size_t disk_bytes; // unless 0, the size of a disk that has only the state directory
    atomic_bool overlaps;     // the CPU lets a step be logged beside its update, as a GPU does
} Faults;
