#include "daemon/checkup.h"

#include "daemon/durable/directory.h"
#include "daemon/http/tls.h"
#include "daemon/import/tenants_file.h"
#include "daemon/system/device_choice.h"
#include "kernels/convolution.h"
#include "kernels/jit/compiler.h"

#include <math.h>
#include <stdlib.h>

#define SUBJECT "%-10s"

// Returns whether it is a success.
static bool report(const char *subject, Status status, const char *success) {
    printf(SUBJECT "%s%s\n", subject,
           status == STATUS_OK ? "" : "error: ", status == STATUS_OK ? success : status_message());
    return status == STATUS_OK;
}

static void print_version(const char *subject, const char *before, int version, const char *none) {
    if (version > 0)
        printf(SUBJECT "%s %d.%d\n", subject, before, version / 1000, version % 1000 / 10);
    else
        printf(SUBJECT "%s\n", subject, none);
}

// The daemon starts without these, and loads them on first use.
static void check_libraries(Backend *backend) {
    const Product product = {DATATYPE_FP64, 1, 1, 1};
    size_t scratch_bytes = 0;
    const bool multiplies =
        backend->prepare_product(backend, &product, &scratch_bytes) == STATUS_OK;
    printf(SUBJECT "%s\n", backend->is_host ? "OpenBLAS" : "cuBLAS",
           multiplies ? "found" : status_message());
    if (backend->is_host) return;
    const Slide single = {1, 1, 1, 1, 0, 1};
    const Convolution convolution = {CONVOLVE_FOR_Y, DATATYPE_FP32, 1, 1, 1, 1, {single, single}};
    const bool convolves =
        backend->prepare_convolution(backend, &convolution, &scratch_bytes) == STATUS_OK;
    printf(SUBJECT "%s\n", "cuDNN", convolves ? "found" : status_message());
    printf(SUBJECT "%s\n", "NVRTC",
           compiler_find(backend->compiler) == STATUS_OK ? "found" : status_message());
    printf(SUBJECT "%s\n", "NVML",
           isnan(backend->read_figures(backend).memory_used_bytes)
               ? "the card's metrics need libnvidia-ml.so.1, which comes with the driver"
               : "found");
}

static bool check_device(const Options *options) {
    Backend *backend = NULL;
    const Status status = device_choice_open(options, &backend);
    if (status != STATUS_OK) return report("device", status, "");
    printf(SUBJECT "%s (%s), %zu MiB\n", "device", backend->name, backend->description,
           backend->memory_bytes >> 20);
    check_libraries(backend);
    backend->close(backend);
    return true;
}

static bool check_tenants(const char *path) {
    TenantsFile file;
    const bool is_good = report("tenants", tenants_file_read(path, &file), path);
    free(file.entries);
    return is_good;
}

static bool check_tls(const Options *options) {
    Tls tls;
    const bool is_good = report("TLS", tls_open(&tls, options), options->tls_cert);
    tls_close(&tls);
    return is_good;
}

static bool check_state_dir(const char *path) {
    if (!path) return report("state", STATUS_OK, "in memory only");
    const Status status = status_about(directory_probe(path), "state directory", path);
    return report("state", status, path);
}

bool checkup_run(const Options *options) {
    setvbuf(stdout, NULL, _IOLBF, 0); // in order with the log
    const CudaVersions cuda = cuda_versions();
    print_version("build", TENSORD_VERSION ", with CUDA", cuda.build,
                  TENSORD_VERSION ", for the CPU only");
    if (cuda.build > 0) print_version("driver", "for CUDA up to", cuda.driver, "none");
    bool would_start = check_device(options);
    would_start &= check_state_dir(options->state_dir);
    if (options->tenants) would_start &= check_tenants(options->tenants);
    if (options->tls_cert) would_start &= check_tls(options);
    return would_start;
}
