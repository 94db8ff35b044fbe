// Where tensors from the daemon go: to a file, or to the screen.
#pragma once

#include "clients/cli/command.h"

typedef enum { AS_TABLE, AS_JSON, AS_NPY, AS_SAFETENSORS, AS_RAW } ResultFormat;

// From --format, -o and --json. Ask before the request, so that a mistake costs nothing.
Status result_format(const Invocation *invocation, ResultFormat *format);

// Whether a file of that format can be made of so many tensors.
Status check_result_count(ResultFormat format, size_t count);

// An inference reply's JSON has its "parameters" and "outputs"; a tensor's is the tensor alone.
Status write_results(const Invocation *invocation, ResultFormat format, const TensordReply *reply);
