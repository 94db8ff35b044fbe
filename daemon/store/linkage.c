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
                                        frozen_retain(original->links[i].weights),
                                        frozen_retain(original->links[i].published)};
    return STATUS_OK;
}

void linkage_free(Linkage *linkage) {
    for (size_t i = 0; i < linkage->link_count; i++) {
        frozen_release(linkage->links[i].weights);
        frozen_release(linkage->links[i].published);
        model_file_release(linkage->links[i].file);
    }
    frozen_release(linkage->tensors);
    free(linkage->links);
    *linkage = (Linkage){0};
}

const Contents *linkage_find_published(const Linkage *linkage, const Resident *weight) {
    const size_t place = weight->weight_place;
    for (size_t i = 0; weight->is_weight && i < linkage->link_count; i++) {
        const FrozenTensors *published = linkage->links[i].published;
        if (published && place < published->count &&
            published->items[place].buffer == weight->contents.buffer)
            return &published->items[place];
    }
    return NULL;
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
