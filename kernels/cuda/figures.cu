// The device's load, from NVML. The library comes with the driver, and is loaded on first use.
#include "kernels/cuda/cuda.cuh"

#include <cmath>
#include <dlfcn.h>

namespace {

// What we use of nvml.h, which is packaged apart from the compiler.
struct Utilization {
    unsigned kernels_percent;
    unsigned memory_percent;
};

struct MemoryUse {
    unsigned long long total;
    unsigned long long free;
    unsigned long long used;
};

constexpr int CORE_SENSOR = 0;

template <typename... Arguments>
bool call(void *library, const char *name, Arguments... arguments) {
    auto *function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
    return function && function(arguments...) == 0;
}

void *load_nvml() {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    return library && call(library, "nvmlInit_v2") ? library : nullptr;
}

// NVML numbers devices in its own way, so they are matched by bus address.
void *find_device(void *nvml, int device_id) {
    char bus_id[32];
    void *device = nullptr;
    if (nvml && cudaDeviceGetPCIBusId(bus_id, sizeof bus_id, device_id) == cudaSuccess)
        call(nvml, "nvmlDeviceGetHandleByPciBusId_v2", bus_id, &device);
    return device;
}

} // namespace

DeviceFigures cuda_read_figures(Backend *backend) {
    static void *const nvml = load_nvml();
    DeviceFigures figures = {NAN, NAN, NAN, NAN};
    void *device = find_device(nvml, backend->device_id);
    if (!device) return figures;
    Utilization utilization = {};
    MemoryUse memory = {};
    unsigned milliwatts = 0;
    unsigned celsius = 0;
    if (call(nvml, "nvmlDeviceGetUtilizationRates", device, &utilization))
        figures.utilization = utilization.kernels_percent / 100.0;
    if (call(nvml, "nvmlDeviceGetMemoryInfo", device, &memory))
        figures.memory_used_bytes = static_cast<double>(memory.used);
    if (call(nvml, "nvmlDeviceGetPowerUsage", device, &milliwatts))
        figures.power_watts = milliwatts / 1000.0;
    if (call(nvml, "nvmlDeviceGetTemperature", device, CORE_SENSOR, &celsius))
        figures.temperature_celsius = celsius;
    return figures;
}
