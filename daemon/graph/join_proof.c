#include "daemon/graph/join_proof.h"

#include <stdlib.h>

// The shorter lengths are for a model with very few positions.
static Status draw_outline(Outline *outline, const Subject *subject, bool has_lengths) {
    static const Sizes samples[][2] = {{{5, 11}, {7, 13}}, {{5, 2}, {7, 3}}};
    Outcome first;
    outcome_capture(&first, outline_create(outline, subject, samples[0]));
    if (first.status == STATUS_OK || first.status == STATUS_OUT_OF_MEMORY || !has_lengths)
        return outcome_report(&first);
    outline_free(outline);
    const Status status = outline_create(outline, subject, samples[1]);
    return status == STATUS_OK ? STATUS_OK : outcome_report(&first);
}

static Status prove(JoinProof *proof, const Opening *openings, Trails *trails) {
    const Kept outputs = proof->outline.subject.outputs;
    proof->length_axes = calloc(outputs.count + 1, sizeof *proof->length_axes);
    if (!trails || !proof->length_axes) return fail_out_of_host_memory();
    TRY(outline_follow(&proof->outline, trails));
    for (size_t i = 0; i < outputs.count; i++) {
        const Trails *own = &trails[outputs.items[i]];
        for (int k = 0; k < own->length_count; k++)
            proof->length_axes[i] |= 1U << own->lengths[k].axis;
    }
    return openings ? outline_prove_padding(&proof->outline, trails, openings, &proof->padding)
                    : STATUS_OK;
}

Status join_proof_create(const Subject *subject, const Opening *openings, JoinProof **proof) {
    JoinProof *made = *proof = calloc(1, sizeof *made);
    if (!made) return fail_out_of_host_memory();
    Status status = draw_outline(&made->outline, subject, openings != NULL);
    if (status == STATUS_OK) {
        Trails *trails = calloc(made->outline.graph.value_count + 1, sizeof *trails);
        status = prove(made, openings, trails);
        free(trails);
    }
    outcome_capture(&made->verdict, status);
    if (status != STATUS_OK) outline_free(&made->outline);
    if (status != STATUS_OUT_OF_MEMORY) return STATUS_OK;
    join_proof_destroy(made);
    *proof = NULL;
    return status;
}

size_t join_proof_bytes(const JoinProof *proof) {
    return sizeof *proof + outline_bytes(&proof->outline) +
           proof->padding.guard_count * 2 * sizeof(Guard);
}

void join_proof_destroy(JoinProof *proof) {
    if (!proof) return;
    outline_free(&proof->outline);
    free(proof->padding.guards);
    free(proof->length_axes);
    free(proof);
}

bool join_proof_covers(JoinProof *proof, Sizes sizes) {
    enum { ROWS_BITS = 16, SPREAD = 131 };
    if (proof->verdict.status != STATUS_OK || sizes.rows >> ROWS_BITS) return false;
    _Atomic uint64_t *slot =
        &proof->remembered[(sizes.length + sizes.rows * SPREAD) % REMEMBERED_SIZES];
    const uint64_t key = (sizes.length << ROWS_BITS | sizes.rows) << 1;
    const uint64_t known = atomic_load_explicit(slot, memory_order_relaxed);
    if ((known & ~1ULL) == key) return known & 1;
    Graph graph;
    Status status = subject_specialize(&proof->outline.subject, sizes, &graph);
    if (status == STATUS_OK) status = outline_match(&proof->outline, sizes, &graph, NULL, 0);
    graph_free(&graph);
    if (status != STATUS_OUT_OF_MEMORY)
        atomic_store_explicit(slot, key | (status == STATUS_OK), memory_order_relaxed);
    return status == STATUS_OK;
}

static Sizes sizes_of(const Subject *subject, const Graph *graph) {
    const JoinedInput *joined = subject->joined;
    while (joined->length_axis == 0) joined++;
    const Shape *shape = &graph_type(graph, graph->inputs[joined->input])->shape;
    return (Sizes){shape->dims[0], shape->dims[joined->length_axis]};
}

Status join_proof_guard(const JoinProof *proof, Graph *graph, ValueId *witnesses) {
    const Outline *outline = &proof->outline;
    const Padding *padding = &proof->padding;
    for (size_t i = 0; i < padding->guard_count; i++) witnesses[i] = padding->guards[i].value;
    TRY(outline_match(outline, sizes_of(&outline->subject, graph), graph, witnesses,
                      padding->guard_count));
    TRY(graph_expose_nans(graph, NULL));
    for (size_t i = 0; i < padding->guard_count; i++)
        TRY(emit_guard(graph, (Guard){witnesses[i], padding->guards[i].limit}, &witnesses[i]));
    return STATUS_OK;
}
