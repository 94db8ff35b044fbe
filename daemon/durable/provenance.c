#include "daemon/durable/provenance.h"

#include <link.h>
#include <stdio.h>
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
    uint64_t build = 0;
    dl_iterate_phdr(hash_notes, &build);
    Maker maker;
    snprintf(maker.text, sizeof maker.text, "tensord " TENSORD_VERSION " (%016llx) on %s",
             (unsigned long long)build, backend->kind);
    return maker;
}
