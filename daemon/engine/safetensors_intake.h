// A safetensors body, on its way into a new buffer for each tensor.
#pragma once

#include "daemon/store/resident.h"
#include "daemon/store/spool.h"
#include "daemon/store/transfer.h"
#include "protocol/safetensors.h"

// The caller fills the first part. Close it whatever happens.
typedef struct {
    Tenant *tenant;
    size_t body_bytes; // SIZE_MAX if unknown

    Spool head;
    SafetensorsHeader header;
    Contents *contents; // for each of the header's entries; NULL until that has arrived
    size_t filling;
    Upload upload;
} SafetensorsIntake;

Status safetensors_intake_write(SafetensorsIntake *intake, const char *bytes, size_t count);
Status safetensors_intake_finish(SafetensorsIntake *intake);
void safetensors_intake_close(SafetensorsIntake *intake);
