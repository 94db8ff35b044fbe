#include "daemon/graph/survey.h"

#include "protocol/array.h"

#include <stdio.h>

typedef struct {
    const Subject *declared;
    Subject subject;
    InputSpec *inputs;
    JoinedInput *joined;
    Opening *openings;
    JoinSurvey *survey;
} Surveyor;

static const Shape *declared_shape(const Surveyor *surveyor, size_t joined) {
    const Subject *declared = surveyor->declared;
    return &declared->inputs[declared->joined[joined].input].type.shape;
}

static void fill_free_dimensions(const Surveyor *surveyor, size_t length) {
    for (size_t i = 0; i < surveyor->subject.joined_count; i++) {
        const Shape *declared = declared_shape(surveyor, i);
        for (int d = 1; d < declared->rank; d++)
            if (declared->dims[d] == FREE_DIMENSION)
                surveyor->inputs[surveyor->joined[i].input].type.shape.dims[d] = length;
    }
}

// A size for a sequence, one for an image, and two for whatever is too short for those.
static bool find_lengths_that_run(const Surveyor *surveyor) {
    static const size_t lengths[] = {13, 224, 3, 1};
    bool runs = false;
    for (size_t i = 0; !runs && i < COUNT_OF(lengths); i++) {
        fill_free_dimensions(surveyor, lengths[i]);
        Graph graph;
        runs = subject_specialize(&surveyor->subject, (Sizes){1}, &graph) == STATUS_OK;
        graph_free(&graph);
    }
    return runs;
}

static Status note_obstacle(JoinSurvey *survey, Status status) {
    if (status == STATUS_OUT_OF_MEMORY) return status;
    if (status != STATUS_OK)
        snprintf(survey->obstacle, sizeof survey->obstacle, "%s", status_message());
    return STATUS_OK;
}

static Status check_rows(const Surveyor *surveyor) {
    JoinProof *proof = NULL;
    TRY(join_proof_create(&surveyor->subject, NULL, &proof));
    Status status = outcome_report(&proof->verdict);
    if (status == STATUS_OK && !join_proof_covers(proof, (Sizes){1}))
        status =
            fail(STATUS_BAD_PROGRAM, "it computes something else for one row than for several");
    join_proof_destroy(proof);
    return status;
}

static Status try_padding(const Surveyor *surveyor, const Outline *outline, const Trails *trails) {
    Padding padding;
    const Status status = outline_prove_padding(outline, trails, surveyor->openings, &padding);
    free(padding.guards);
    return status;
}

// Asks as little of the calls as the proof needs.
static Status relax_openings(const Surveyor *surveyor, const Outline *outline, Trails *trails) {
    enum { MOST_TRIES = 16 };
    if (!trails) return fail_out_of_host_memory();
    TRY(outline_follow(outline, trails));
    for (size_t i = 0, tries = 0; i < surveyor->subject.joined_count && tries < MOST_TRIES; i++) {
        Opening *opening = &surveyor->openings[i];
        if (*opening == OPENING_ANY) continue;
        tries++;
        *opening = OPENING_ANY;
        while (*opening != OPENING_ONE && try_padding(surveyor, outline, trails) != STATUS_OK)
            ++*opening;
    }
    return STATUS_OK;
}

// One that has a single element for each position may be a mask.
static bool may_be_mask(const Shape *shape, int length_axis) {
    for (int d = 1; d < shape->rank; d++)
        if (d != length_axis && shape->dims[d] != 1) return false;
    return length_axis > 0;
}

// A decoder's mask covers its cached tokens and its new ones, so equal lengths are no real call's.
// If the rows pass with a longer mask, this notes why the lengths cannot be padded.
static bool passes_with_longer_mask(const Surveyor *surveyor) {
    enum { MOST_TRIES = 4 };
    JoinSurvey *survey = surveyor->survey;
    for (size_t i = 0, tries = 0; i < surveyor->subject.joined_count && tries < MOST_TRIES; i++) {
        const int axis = survey->inputs[i].length_axis;
        if (!may_be_mask(declared_shape(surveyor, i), axis)) continue;
        tries++;
        InputSpec *mask = &surveyor->inputs[surveyor->joined[i].input];
        mask->type.shape.dims[axis] *= 2;
        const bool passes = check_rows(surveyor) == STATUS_OK;
        mask->type.shape.dims[axis] /= 2;
        if (!passes) continue;
        snprintf(survey->obstacle, sizeof survey->obstacle,
                 "input \"%.255s\" has another length than the others", mask->name);
        return true;
    }
    return false;
}

static Status check_rows_at_lengths(const Surveyor *surveyor) {
    Outcome first;
    outcome_capture(&first, check_rows(surveyor));
    const bool passes = first.status == STATUS_OK ||
                        (first.status != STATUS_OUT_OF_MEMORY && passes_with_longer_mask(surveyor));
    return passes ? STATUS_OK : outcome_report(&first);
}

static Status check_padding(const Surveyor *surveyor) {
    JoinSurvey *survey = surveyor->survey;
    for (size_t i = 0; i < surveyor->subject.joined_count; i++) {
        const int axis = surveyor->joined[i].length_axis = survey->inputs[i].length_axis;
        if (may_be_mask(declared_shape(surveyor, i), axis)) surveyor->openings[i] = OPENING_ONE;
    }
    JoinProof *proof = NULL;
    TRY(join_proof_create(&surveyor->subject, surveyor->openings, &proof));
    Status status = outcome_report(&proof->verdict);
    if (status == STATUS_OK) {
        Trails *trails = calloc(proof->outline.graph.value_count + 1, sizeof *trails);
        status = relax_openings(surveyor, &proof->outline, trails);
        free(trails);
    }
    if (status == STATUS_OK) survey->longest = proof->padding.longest;
    for (size_t i = 0; status == STATUS_OK && i < surveyor->subject.joined_count; i++)
        survey->inputs[i].opening = surveyor->openings[i];
    join_proof_destroy(proof);
    return status;
}

// Returns whether any input has a length.
static bool find_length_axes(const Surveyor *surveyor) {
    bool has_any = false;
    for (size_t i = 0; i < surveyor->subject.joined_count; i++) {
        const Shape *shape = declared_shape(surveyor, i);
        surveyor->joined[i].length_axis = 0;
        for (int d = shape->rank - 1; d > 0; d--)
            if (shape->dims[d] == FREE_DIMENSION) surveyor->survey->inputs[i].length_axis = d;
        has_any |= surveyor->survey->inputs[i].length_axis > 0;
    }
    return has_any;
}

static Status check_has_rows(const Surveyor *surveyor) {
    for (size_t i = 0; i < surveyor->subject.joined_count; i++) {
        const Shape *shape = declared_shape(surveyor, i);
        if (shape->rank == 0 || shape->dims[0] != FREE_DIMENSION)
            return fail(STATUS_BAD_PROGRAM,
                        "input \"%.255s\" has shape %s, and dimension 0 must be -1, for the rows",
                        surveyor->inputs[surveyor->joined[i].input].name, shape_text(shape).text);
    }
    return surveyor->subject.joined_count > 0
               ? STATUS_OK
               : fail(STATUS_BAD_PROGRAM, "it declares no input to join");
}

static Status take(const Surveyor *surveyor) {
    JoinSurvey *survey = surveyor->survey;
    if (!survey || !surveyor->inputs || !surveyor->joined || !surveyor->openings)
        return fail_out_of_host_memory();
    const bool has_lengths = find_length_axes(surveyor);
    Status status = check_has_rows(surveyor);
    // With no length that is known to run, only a real call's can tell.
    if (status == STATUS_OK && (!has_lengths || find_lengths_that_run(surveyor)))
        status = check_rows_at_lengths(surveyor);
    survey->joins_rows = status == STATUS_OK;
    if (status == STATUS_OK && has_lengths && !survey->obstacle[0])
        status = check_padding(surveyor);
    return note_obstacle(survey, status);
}

Status survey_take(const Subject *declared, JoinSurvey **survey) {
    const size_t count = declared->joined_count;
    Surveyor surveyor = {declared,
                         *declared,
                         array_copy(declared->inputs, declared->input_count, sizeof(InputSpec)),
                         array_copy(declared->joined, count, sizeof(JoinedInput)),
                         calloc(count + 1, sizeof(Opening)),
                         calloc(1, sizeof(JoinSurvey) + count * sizeof *(*survey)->inputs)};
    surveyor.subject.inputs = surveyor.inputs;
    surveyor.subject.joined = surveyor.joined;
    const Status status = take(&surveyor);
    free(surveyor.inputs);
    free(surveyor.joined);
    free(surveyor.openings);
    if (status != STATUS_OK) free(surveyor.survey);
    *survey = status == STATUS_OK ? surveyor.survey : NULL;
    return status;
}
