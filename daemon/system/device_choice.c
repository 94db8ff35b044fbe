#include "daemon/system/device_choice.h"

#include "daemon/system/log.h"
#include "kernels/jit/compiler.h"

static Status open_cpu(const Options *options, Backend **backend) {
    const CpuOptions cpu = {options->cpu_instructions, (unsigned)options->threads};
    return cpu_backend_open(&cpu, backend);
}

static Status open_chosen(const Options *options, Backend **backend) {
    const DeviceChoice choice = options->device;
    if (choice.kind == DEVICE_CPU) return open_cpu(options, backend);
    Outcome gpu;
    outcome_capture(&gpu, cuda_backend_open(choice.index, backend));
    if (gpu.status == STATUS_OK) return STATUS_OK;
    if (choice.kind == DEVICE_CUDA) return fail(gpu.status, "no usable GPU: %s", gpu.message);
    if (gpu.status != STATUS_NOT_FOUND)
        return fail(gpu.status,
                    "there is a GPU, and it cannot be used: %s (--device cpu serves without it)",
                    gpu.message);
    log_line("choosing the CPU, since there is no usable GPU: %s", gpu.message);
    return open_cpu(options, backend);
}

Status device_choice_open(const Options *options, Backend **backend) {
    TRY(open_chosen(options, backend));
    (*backend)->fusion_policy = options->fusion;
    if ((*backend)->compiler) compiler_set_cache((*backend)->compiler, options->kernel_cache);
    return STATUS_OK;
}
