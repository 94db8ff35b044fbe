#include "daemon/durable/provenance.h"

#include "kernels/jit/compiler.h"

#include <link.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

// The program comes first. Its notes hold the linker's build id, which is a hash of all its code.
static int hash_notes(struct dl_phdr_info *program, size_t size, void *hash) {
    (void)size;
    for (const ElfW(Phdr) *part = program->dlpi_phdr;
         part < program->dlpi_phdr + program->dlpi_phnum; part++)
        if (part->p_type == PT_NOTE)
            *(uint64_t *)hash = XXH3_64bits_withSeed(
                // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses so
                (const void *)(program->dlpi_addr + part->p_vaddr), part->p_memsz,
                *(uint64_t *)hash);
    return 1;
}

Maker maker_of(const Backend *backend) {
    static const char *const policies[] = {
        [FUSE_LARGE] = "", [FUSE_ALWAYS] = " --fusion always", [FUSE_NEVER] = " --fusion off"};
    uint64_t build = 0;
    dl_iterate_phdr(hash_notes, &build);
    Maker maker;
    snprintf(maker.text, sizeof maker.text, "tensord " TENSORD_VERSION " (%016llx)%s on %s",
             (unsigned long long)build, policies[backend->fusion_policy], backend->kind);
    return maker;
}

static void add_library(Libraries *libraries, const char *name) {
    const size_t length = strlen(libraries->text);
    if (*name)
        snprintf(libraries->text + length, sizeof libraries->text - length, "%s%s",
                 length > 0 ? " and " : "", name);
}

Libraries libraries_of(Backend *backend, const char *earlier) {
    const bool loads = earlier != NULL;
    Libraries libraries = {""};
    if (!earlier || strcasestr(earlier, "BLAS"))
        add_library(&libraries, backend->libraries(backend, loads));
    if (backend->convolution_library && (!earlier || strstr(earlier, "cuDNN")))
        add_library(&libraries, backend->convolution_library(backend, loads));
    if (backend->compiler && (!earlier || strstr(earlier, "NVRTC")))
        add_library(&libraries, compiler_version(backend->compiler, loads));
    return libraries;
}
