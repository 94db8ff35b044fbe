#include "daemon/store/linkage.h"

#include <stdlib.h>

Status linkage_make_room(Linkage *linkage, size_t link_count) {
    if (link_count == 0) return STATUS_OK;
    linkage->links = calloc(link_count, sizeof *linkage->links);
    if (!linkage->links) return fail_out_of_host_memory();
    linkage->link_count = link_count;
    return STATUS_OK;
}

Status linkage_copy(Linkage *linkage, const Linkage *original) {
    *linkage =
        (Linkage){original->version, frozen_retain(original->tensors), .stamp = original->stamp};
    TRY(linkage_make_room(linkage, original->link_count));
    for (size_t i = 0; i < original->link_count; i++)
        linkage->links[i] = (ModelLink){model_file_retain(original->links[i].file),
                                        frozen_retain(original->links[i].weights)};
    return STATUS_OK;
}

void linkage_free(Linkage *linkage) {
    for (size_t i = 0; i < linkage->link_count; i++) {
        frozen_release(linkage->links[i].weights);
        model_file_release(linkage->links[i].file);
    }
    frozen_release(linkage->tensors);
    free(linkage->links);
    *linkage = (Linkage){0};
}

bool linkage_fits(const Linkage *linkage, const Function *function) {
    if (linkage->link_count != function->use_count) return false;
    for (size_t i = 0; i < function->use_count; i++) {
        const ModelLink *link = &linkage->links[i];
        const ModelUse *use = &function->uses[i];
        if (link->file->network != use->network ||
            (link->weights == NULL) != (use->version == WORKING_WEIGHTS))
            return false;
    }
    return true;
}
