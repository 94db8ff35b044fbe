// Resize, an axis at a time. The host works out which elements go into each result, and by what
// weights.
#include "daemon/onnx/phrases.h"
#include "kernels/math/scalar.h"

enum { X, ROI, SCALES, SIZES };
typedef enum { NEAREST, LINEAR, CUBIC } Mode;
typedef enum { HALF_PIXEL, SYMMETRIC, PYTORCH, CORNERS, ASYMMETRIC, TENSORFLOW } Coordinates;
typedef enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL } Rounding;
typedef enum { STRETCH, NOT_LARGER, NOT_SMALLER } Aspect;

// One axis. The scale is a fraction, so that a place between two elements comes out exact.
typedef struct {
    uint8_t axis;
    double from;
    double to;
    double numerator;
    double denominator;
} Scaling;

// Where in the input an element of the result lies.
static double source_of(const Scaling *scaling, Coordinates coordinates, size_t position) {
    const double at = (double)position;
    const double centre = (at + 0.5) * scaling->denominator / scaling->numerator;
    const double covered = scaling->to * scaling->denominator / scaling->numerator;
    switch (coordinates) {
    case SYMMETRIC: return (scaling->from - covered) / 2 + centre - 0.5;
    case PYTORCH: return scaling->to > 1 ? centre - 0.5 : 0;
    case CORNERS: return scaling->to > 1 ? at * (scaling->from - 1) / (scaling->to - 1) : 0;
    case ASYMMETRIC: return at * scaling->denominator / scaling->numerator;
    case TENSORFLOW: return centre;
    default: return centre - 0.5;
    }
}

static double rounded(double source, Rounding rounding) {
    switch (rounding) {
    case PREFER_FLOOR: return ceil(source - 0.5);
    case PREFER_CEIL: return floor(source + 0.5);
    case FLOOR: return floor(source);
    default: return ceil(source);
    }
}

static int64_t inside(const Scaling *scaling, double position) {
    return (int64_t)fmin(fmax(position, 0), scaling->from - 1);
}

static void *host_memory(Builder *b, const Step *s, const Shape *shape, Datatype datatype) {
    void *memory = NULL;
    if (!has_failed(b)) b->status = draft_allocate(s->draft, shape_bytes(shape, datatype), &memory);
    return memory;
}

static Coordinates coordinates_of(const Step *s) {
    return (Coordinates)choice_of(s, "coordinate_transformation_mode");
}

static ValueId take_nearest(Builder *b, const Step *s, ValueId x, const Scaling *scaling) {
    const Shape shape = SHAPE(b, (size_t)scaling->to);
    const Coordinates coordinates = coordinates_of(s);
    const Rounding rounding = (Rounding)choice_of(s, "nearest_mode");
    int64_t *index = host_memory(b, s, &shape, DATATYPE_INT64);
    for (size_t i = 0; index && i < shape.dims[0]; i++)
        index[i] = inside(scaling, rounded(source_of(scaling, coordinates, i), rounding));
    return selected(b, x, scaling->axis, literal(b, DATATYPE_INT64, shape, index));
}

typedef struct {
    Mode mode;
    double a;       // the cubic's coefficient
    double stretch; // above 1 against aliasing
    size_t taps;
    bool excludes_outside;
} Filter;

static double weight_at(const Filter *filter, double distance) {
    const double x = fabs(distance) / filter->stretch;
    const double a = filter->a;
    if (filter->mode == LINEAR) return fmax(1 - x, 0);
    if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

static void fill_taps(const Filter *filter, const Scaling *scaling, double source, int64_t *index,
                      double *weights) {
    const double first = floor(source) + 1 - (double)filter->taps / 2;
    double total = 0;
    for (size_t i = 0; i < filter->taps; i++) {
        const double position = first + (double)i;
        index[i] = inside(scaling, position);
        const bool is_left_out = filter->excludes_outside && (double)index[i] != position;
        weights[i] = is_left_out ? 0 : weight_at(filter, position - source);
        total += weights[i];
    }
    for (size_t i = 0; total != 0 && i < filter->taps; i++) weights[i] /= total;
}

static ValueId interpolate(Builder *b, const Step *s, ValueId x, const Scaling *scaling) {
    Filter filter = {(Mode)choice_of(s, "mode"), real_of(s, "cubic_coeff_a"), 1,
                     .excludes_outside = integer_of(s, "exclude_outside")};
    if (integer_of(s, "antialias"))
        filter.stretch = fmin(fmax(scaling->denominator / scaling->numerator, 1), MAX_ELEMENTS);
    filter.taps = 2 * (size_t)ceil((filter.mode == LINEAR ? 1 : 2) * filter.stretch);
    Shape shape = SHAPE(b, (size_t)scaling->to, filter.taps);
    const Coordinates coordinates = coordinates_of(s);
    int64_t *index = host_memory(b, s, &shape, DATATYPE_INT64);
    double *weights = host_memory(b, s, &shape, DATATYPE_FP64);
    if (!check_floats(b, x) || !index || !weights) return NO_VALUE;
    for (size_t i = 0; i < shape.dims[0]; i++)
        fill_taps(&filter, scaling, source_of(scaling, coordinates, i), index + i * filter.taps,
                  weights + i * filter.taps);
    void *narrow = host_memory(b, s, &shape, datatype_of(b, x));
    for (size_t i = 0, count = shape_count(&shape); narrow && i < count; i++)
        store_double(narrow, datatype_of(b, x), i, weights[i]);

    const ValueId taken = selected(b, x, scaling->axis, literal(b, DATATYPE_INT64, shape, index));
    for (int i = scaling->axis + 1; i < rank_of(b, x); i++) append_length(b, &shape, 1);
    const ValueId terms = binary(b, "mul", taken, literal(b, datatype_of(b, x), shape, narrow));
    return without_axes(b, reduce(b, "sum", terms, 2U << scaling->axis), 2U << scaling->axis);
}

// Gives all axes the least or the greatest of their scales.
static void keep_aspect(Scaling *scalings, int count, Aspect aspect) {
    Scaling chosen = scalings[0];
    for (const Scaling *each = scalings; each < scalings + count; each++)
        if ((each->to * chosen.from < chosen.to * each->from) == (aspect == NOT_LARGER))
            chosen = *each;
    for (Scaling *each = scalings; each < scalings + count; each++)
        *each = (Scaling){each->axis, each->from, floor(each->from * chosen.to / chosen.from + 0.5),
                          chosen.to, chosen.from};
}

static int read_scalings(Builder *b, const Step *s, Scaling *scalings) {
    const List axes = checked_axes(b, attribute_list(b, s, "axes"), rank_of(b, s->in[X]));
    const Tensor sizes = known_input(b, s, SIZES);
    const bool has_sizes = tensor_is_present(&sizes) && tensor_count(&sizes) > 0;
    const Tensor given = has_sizes ? sizes : known_input(b, s, SCALES);
    if (!tensor_is_present(&given) || tensor_count(&given) != (size_t)axes.count)
        refuse(b, "it needs a scale or a size for each axis");
    if (has_failed(b)) return 0;
    for (int i = 0; i < axes.count; i++) {
        const uint8_t axis = (uint8_t)axes.items[i];
        const double from = (double)length_along(b, s->in[X], axis);
        const double number = real_in(&given, (size_t)i);
        // The length is rounded to FP32 as the scale was, so that 10 times 0.7 is 7.
        const double to = number == 1 ? from : floor((double)(float)(from * number));
        scalings[i] = has_sizes ? (Scaling){axis, from, number, number, from}
                                : (Scaling){axis, from, to, number, 1};
    }
    const Aspect aspect = (Aspect)choice_of(s, "keep_aspect_ratio_policy");
    if (has_sizes && aspect != STRETCH) keep_aspect(scalings, axes.count, aspect);
    return axes.count;
}

static ValueId resize(Builder *b, const Step *s) {
    Scaling scalings[MAX_RANK] = {0};
    const int count = read_scalings(b, s, scalings);
    ValueId x = s->in[X];
    for (const Scaling *each = scalings; each < scalings + count; each++) {
        if (each->numerator == each->denominator && each->to == each->from) continue;
        if (!(each->from > 0 && each->numerator > 0 && each->to <= MAX_ELEMENTS))
            return mismatch(b, "it cannot make %g elements of %g", each->to, each->from);
        x = choice_of(s, "mode") == NEAREST ? take_nearest(b, s, x, each)
                                            : interpolate(b, s, x, each);
    }
    return x;
}

// clang-format off
static const OnnxRule rules[] = {
    {"Resize", 11, {1, 4}, resize, .shaping = INPUT(SCALES) | INPUT(SIZES), .unread = INPUT(ROI),
     .statistics = INPUT(ROI), .widens = true,
     .attributes = {CHOICE("mode", "nearest", "linear", "cubic"),
                    CHOICE("coordinate_transformation_mode", "half_pixel", "half_pixel_symmetric",
                           "pytorch_half_pixel", "align_corners", "asymmetric",
                           "tf_half_pixel_for_nn"),
                    CHOICE("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor",
                           "ceil"),
                    CHOICE("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller"),
                    NUMBER("cubic_coeff_a", -0.75), NUMBER("extrapolation_value", 0),
                    FLAG("exclude_outside", 0), FLAG("antialias", 0), AXES("axes")}},
};
// clang-format on

const OnnxRules resize_rules = {rules, COUNT_OF(rules)};
