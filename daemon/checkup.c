#include "daemon/checkup.h"

#include "daemon/durable/directory.h"
#include "daemon/http/listener.h"
#include "daemon/http/tls.h"
#include "daemon/import/tenants_file.h"
#include "daemon/service/repository.h"
#include "daemon/system/device_choice.h"
#include "kernels/convolution.h"
#include "kernels/jit/compiler.h"
#include "kernels/nvidia_library.h"

#include <link.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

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

typedef struct {
    const char *subject;
    const char *name; // of its file, between "lib" and ".so"
} Library;

static const Library openblas = {"OpenBLAS", "openblas"};
static const Library cublas = {"cuBLAS", "cublasLt"};
static const Library cudnn = {"cuDNN", "cudnn"};
static const Library nvrtc = {"NVRTC", "nvrtc"};

static int print_path_if_named(struct dl_phdr_info *loaded, size_t size, void *name) {
    (void)size;
    if (!strstr(loaded->dlpi_name, name)) return 0;
    char path[PATH_MAX];
    printf(": %s", realpath(loaded->dlpi_name, path) ? path : loaded->dlpi_name);
    return 1;
}

// A machine may have several copies, so this says which one was loaded.
static void report_library(Library library, Status status) {
    printf(SUBJECT "%s", library.subject, status == STATUS_OK ? "found" : status_message());
    char name[32];
    snprintf(name, sizeof name, "/lib%s.so", library.name);
    if (status == STATUS_OK) dl_iterate_phdr(print_path_if_named, name);
    putchar('\n');
}

// The daemon starts without these, and loads them on first use.
static void check_libraries(Backend *backend) {
    const Product product = {DATATYPE_FP64, 1, 1, 1};
    size_t scratch_bytes = 0;
    report_library(backend->is_host ? openblas : cublas,
                   backend->prepare_product(backend, &product, &scratch_bytes));
    if (backend->is_host) return;
    const Slide single = {1, 1, 1, 1, 0, 1};
    const Convolution convolution = {CONVOLVE_FOR_Y, DATATYPE_FP32, 1, 1, 1, 1, {single, single}};
    report_library(cudnn, backend->prepare_convolution(backend, &convolution, &scratch_bytes));
    report_library(nvrtc, compiler_find(backend->compiler));
    printf(SUBJECT "%s\n", "NVML",
           isnan(backend->read_figures(backend).memory_used_bytes)
               ? "the card's metrics need libnvidia-ml.so.1, which comes with the driver"
               : "found");
}

// For whoever prepares an image, or still has a driver to mend.
static void check_libraries_without_gpu(int toolkit_major) {
    enum { CUDNN_MAJOR = 9 };
    puts("A GPU would also use these:");
    void *library = NULL;
    report_library(cublas, nvidia_library_open(cublas.name, toolkit_major, &library));
    report_library(cudnn, nvidia_library_open(cudnn.name, CUDNN_MAJOR, &library));
    report_library(nvrtc, nvidia_library_open(nvrtc.name, toolkit_major, &library));
}

static bool check_device(const Options *options, bool *is_gpu) {
    Backend *backend = NULL;
    const Status status = device_choice_open(options, &backend);
    if (status != STATUS_OK) return report("device", status, "");
    printf(SUBJECT "%s (%s), %zu MiB\n", "device", backend->name, backend->description,
           backend->memory_bytes >> 20);
    *is_gpu = !backend->is_host;
    check_libraries(backend);
    backend->close(backend);
    return true;
}

static bool check_address(const char *subject, const char *address, bool may_leave_loopback) {
    Listener listener;
    const bool is_good =
        report(subject, listener_open(&listener, address, may_leave_loopback, false, 0), address);
    listener_close(&listener);
    return is_good;
}

static bool check_repository(const char *folder) {
    Text names = {0};
    const bool is_good = report("models", repository_list(folder, &names), folder);
    text_free(&names);
    return is_good;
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
    bool is_gpu = false;
    bool would_start = check_device(options, &is_gpu);
    would_start &= check_state_dir(options->state_dir);
    for (size_t i = 0; i < options->listen.count; i++)
        would_start &=
            check_address("listen", options->listen.items[i], options->no_auth || options->tenants);
    if (options->metrics_listen)
        would_start &= check_address("metrics", options->metrics_listen, true);
    if (options->model_repository) would_start &= check_repository(options->model_repository);
    if (options->tenants) would_start &= check_tenants(options->tenants);
    if (options->tls_cert) would_start &= check_tls(options);
    if (cuda.build > 0 && !is_gpu && options->device.kind != DEVICE_CPU)
        check_libraries_without_gpu(cuda.build / 1000);
    return would_start;
}
