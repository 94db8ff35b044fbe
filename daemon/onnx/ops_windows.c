// Convolution and pooling. Our ops take two axes with even padding, and all else is built around
// them.
#include "daemon/onnx/phrases.h"

enum { X, WEIGHT, BIAS };
enum { FIRST_AXIS = 2 };
typedef enum { PADS_GIVEN, PADS_VALID, PADS_SAME_UPPER, PADS_SAME_LOWER } AutoPad;

// How a window slides along one axis.
typedef struct {
    int64_t size;
    int64_t stride;
    int64_t dilation;
    int64_t before;
    int64_t after;
} Slide;

typedef struct {
    int count;
    Slide axes[MAX_RANK];
} Window;

static int64_t span_of(const Slide *slide) {
    return (slide->size - 1) * slide->dilation + 1;
}

static int64_t length_at(const Builder *b, ValueId x, int i) {
    return (int64_t)length_along(b, x, FIRST_AXIS + i);
}

static List list_for_axes(Builder *b, const Step *s, const char *name, int count,
                          int64_t fallback) {
    List list = attribute_list(b, s, name);
    if (list.count != 0 && list.count != count)
        refuse(b, "%s has %d numbers, and needs %d", name, list.count, count);
    for (int i = 0; list.count == 0 && i < count; i++) list.items[i] = fallback;
    return list;
}

static void share_padding(Slide *slide, int64_t total, AutoPad mode) {
    slide->before = mode == PADS_SAME_UPPER ? total / 2 : total - total / 2;
    slide->after = total - slide->before;
}

// With the pads as given. Its sizes are those of the weight, if there is one.
static Window given_window(Builder *b, const Step *s) {
    Window window = {rank_of(b, s->in[X]) - FIRST_AXIS};
    const ValueId weight = s->in[WEIGHT];
    if (!check_rank(b, s->in[X], 3, weight == NO_VALUE ? MAX_RANK - 1 : 4) ||
        (weight != NO_VALUE && !check_rank(b, weight, window.count + 2, window.count + 2)))
        return (Window){0};
    const List sizes = list_for_axes(b, s, "kernel_shape", window.count, 0);
    const List strides = list_for_axes(b, s, "strides", window.count, 1);
    const List dilations = list_for_axes(b, s, "dilations", window.count, 1);
    const List pads = list_for_axes(b, s, "pads", 2 * window.count, 0);
    const bool has_pads = choice_of(s, "auto_pad") == PADS_GIVEN;
    for (int i = 0; i < window.count; i++) {
        const int64_t size = weight == NO_VALUE ? sizes.items[i] : length_at(b, weight, i);
        if (size < 1 || size > ANY_LENGTH || (sizes.items[i] != 0 && sizes.items[i] != size))
            refuse(b, "its kernel's shape is not valid");
        window.axes[i] =
            (Slide){size, strides.items[i], dilations.items[i], has_pads ? pads.items[i] : 0,
                    has_pads ? pads.items[window.count + i] : 0};
    }
    return has_failed(b) ? (Window){0} : window;
}

static Window window_of(Builder *b, const Step *s) {
    Window window = given_window(b, s);
    const AutoPad mode = (AutoPad)choice_of(s, "auto_pad");
    for (int i = 0; mode >= PADS_SAME_UPPER && i < window.count; i++) {
        Slide *slide = &window.axes[i];
        const int64_t length = length_at(b, s->in[X], i);
        const int64_t total =
            (length - 1) / slide->stride * slide->stride + span_of(slide) - length;
        share_padding(slide, total > 0 ? total : 0, mode);
    }
    return window;
}

static bool is_even(const Slide *slide) {
    return slide->before == slide->after && slide->before >= 0 && slide->before <= ANY_LENGTH;
}

// Does the padding, so that the window needs none.
static ValueId pad_ahead(Builder *b, ValueId x, Window *window, double value) {
    const ValueId filler = scalar(b, value, datatype_of(b, x));
    for (int i = 0; i < window->count; i++) {
        Slide *slide = &window->axes[i];
        x = padded(b, x, FIRST_AXIS + i, slide->before, slide->after, filler);
        slide->before = slide->after = 0;
    }
    return x;
}

// A window along one axis slides along the width of an image of one row.
typedef struct {
    double size;
    double stride;
    double dilation;
    double padding;
} Pairs;

static Pairs pairs_of(const Window *window) {
    const Slide down = window->count == 2 ? window->axes[0] : (Slide){1, 1, 1};
    const Slide across = window->axes[window->count == 2];
    return (Pairs){PAIR(down.size, across.size), PAIR(down.stride, across.stride),
                   PAIR(down.dilation, across.dilation), PAIR(down.before, across.before)};
}

static ValueId as_image(Builder *b, ValueId x, const Window *window) {
    return window->count == 2 ? x : merge_axes(b, x, FIRST_AXIS, FIRST_AXIS);
}

static ValueId from_image(Builder *b, ValueId y, const Window *window) {
    return window->count == 2 ? y : without_axes(b, y, 1U << FIRST_AXIS);
}

static ValueId convolve(Builder *b, const Step *s, ValueId x, ValueId weight, Window window) {
    if (!is_even(&window.axes[0]) || !is_even(&window.axes[1])) x = pad_ahead(b, x, &window, 0);
    const Pairs pairs = pairs_of(&window);
    const ValueId y =
        build(b, "conv2d", ON(as_image(b, x, &window), as_image(b, weight, &window), s->in[BIAS]),
              WITH({"stride", pairs.stride}, {"padding", pairs.padding},
                   {"dilation", pairs.dilation}, {"groups", (double)integer_of(s, "group")}));
    return from_image(b, y, &window);
}

static ValueId conv(Builder *b, const Step *s) {
    return convolve(b, s, s->in[X], s->in[WEIGHT], window_of(b, s));
}

// With stride - 1 zeros after each element.
static ValueId spread(Builder *b, ValueId x, int axis, int64_t stride) {
    if (stride == 1) return x;
    const ValueId apart = padded(b, merge_axes(b, x, axis + 1, axis + 1), axis + 1, 0, stride - 1,
                                 scalar(b, 0, datatype_of(b, x)));
    return merge_axes(b, apart, axis, axis + 2);
}

// A convolution of the spread input, by the mirrored kernel with its two kinds of channels swapped.
static ValueId conv_transpose(Builder *b, const Step *s) {
    Window window = given_window(b, s);
    const List extra = list_for_axes(b, s, "output_padding", window.count, 0);
    const List lengths = list_for_axes(b, s, "output_shape", window.count, 0);
    const AutoPad mode = (AutoPad)choice_of(s, "auto_pad");
    const size_t groups = (size_t)integer_of(s, "group");
    ValueId x = s->in[X];
    ValueId weight = s->in[WEIGHT];
    weight = split_axis(b, weight, 0, SHAPE(b, groups, length_along(b, weight, 0) / groups));
    weight = permuted(b, weight, window.count == 2 ? ORDER(0, 2, 1, 3, 4) : ORDER(0, 2, 1, 3));
    weight = merge_axes(b, weight, 0, 2);
    for (int i = 0; i < window.count; i++) {
        Slide *slide = &window.axes[i];
        weight = flipped(b, weight, FIRST_AXIS + i);
        x = spread(b, x, FIRST_AXIS + i, slide->stride);
        const int64_t length = length_at(b, x, i);
        const int64_t overhang = span_of(slide) - slide->stride + extra.items[i];
        if (lengths.items[i] > 0 || mode >= PADS_SAME_UPPER) {
            const int64_t cut = overhang + (lengths.items[i] > 0 ? length - lengths.items[i] : 0);
            share_padding(slide, cut > 0 ? cut : 0, mode);
            slide->after += cut > 0 ? 0 : cut;
        }
        *slide = (Slide){slide->size, 1, slide->dilation, span_of(slide) - 1 - slide->before,
                         overhang - slide->after};
    }
    return convolve(b, s, x, weight, window);
}

// Whether PyTorch's pools take it.
static bool is_plain(const Window *window, bool is_max) {
    bool is_plain = window->count <= 2;
    for (const Slide *each = window->axes; each < window->axes + window->count; each++)
        is_plain &=
            is_even(each) && each->before <= each->size / 2 && (is_max || each->dilation == 1);
    return is_plain;
}

static ValueId pool_plainly(Builder *b, const Step *s, ValueId x, const Window *window, bool is_max,
                            bool rounds_up) {
    const Pairs pairs = pairs_of(window);
    const Keyword last =
        is_max ? (Keyword){"dilation", pairs.dilation}
               : (Keyword){"count_include_pad", (double)integer_of(s, "count_include_pad")};
    const ValueId y = build(b, is_max ? "max_pool2d" : "avg_pool2d", ON(as_image(b, x, window)),
                            WITH({"kernel_size", pairs.size}, {"stride", pairs.stride},
                                 {"padding", pairs.padding}, {"ceil_mode", rounds_up}, last));
    return from_image(b, y, window);
}

// The greatest or the mean in each place of a window that needs no padding.
static ValueId pool_padded(Builder *b, const Step *s, ValueId x, const Window *window,
                           bool is_max) {
    if (is_float(b, x) && is_plain(window, is_max))
        return pool_plainly(b, s, x, window, is_max, false);
    for (int i = 0; i < window->count; i++) {
        const Slide *slide = &window->axes[i];
        const int axis = FIRST_AXIS + i;
        const ValueId starts =
            counting(b, 0, length_at(b, x, i) - span_of(slide) + 1, slide->stride);
        const ValueId index = binary(b, "add", merge_axes(b, starts, 1, 1),
                                     counting(b, 0, span_of(slide), slide->dilation));
        x = reduce(b, is_max ? "amax" : "mean", selected(b, x, axis, index), 2U << axis);
        x = without_axes(b, x, 2U << axis);
    }
    return x;
}

static bool rounds_up(const Step *s) {
    return integer_of(s, "ceil_mode") && choice_of(s, "auto_pad") == PADS_GIVEN;
}

// The same window, padded only by what ceil_mode adds to the pads. Its last place must start before
// the input ends.
static Window overhang_of(Builder *b, const Step *s, Window window) {
    for (int i = 0; i < window.count; i++) {
        Slide *slide = &window.axes[i];
        const int64_t end = slide->before + length_at(b, s->in[X], i);
        const int64_t room = end + slide->after - span_of(slide);
        if (room < 0) mismatch(b, "its window is longer than axis %d", FIRST_AXIS + i);
        const int64_t missing = (slide->stride - room % slide->stride) % slide->stride;
        slide->before = 0;
        slide->after = rounds_up(s) && room + missing < end ? missing : 0;
    }
    return window;
}

// `inside` fills the pads, and `beyond` what ceil_mode adds.
static ValueId pool(Builder *b, const Step *s, ValueId x, Window window, double inside,
                    double beyond) {
    Window overhang = overhang_of(b, s, window);
    x = pad_ahead(b, pad_ahead(b, x, &window, inside), &overhang, beyond);
    return pool_padded(b, s, x, &window, beyond < 0);
}

static ValueId max_pool(Builder *b, const Step *s) {
    const Window window = window_of(b, s);
    if (is_float(b, s->in[X]) && is_plain(&window, true))
        return pool_plainly(b, s, s->in[X], &window, true, rounds_up(s));
    return pool(b, s, s->in[X], window, -(double)INFINITY, -(double)INFINITY);
}

static ValueId average_pool(Builder *b, const Step *s) {
    const ValueId x = s->in[X];
    const Window window = window_of(b, s);
    if (is_plain(&window, false)) return pool_plainly(b, s, x, &window, false, rounds_up(s));
    check_floats(b, x);
    // ONNX's tests and ONNX Runtime disagree on what that counts.
    for (int i = 0; i < window.count && rounds_up(s) && integer_of(s, "count_include_pad"); i++)
        if (window.axes[i].dilation > 1)
            return refuse(b, "dilations with ceil_mode and count_include_pad are not supported");
    Shape image = shape_of(b, x);
    image.dims[0] = image.dims[1] = 1;
    const ValueId counted = pool(b, s, filled(b, 1, datatype_of(b, x), image), window,
                                 (double)integer_of(s, "count_include_pad"), 0);
    return binary(b, "div", pool(b, s, x, window, 0, 0), counted);
}

static ValueId lp_pool(Builder *b, const Step *s) {
    const Window window = window_of(b, s);
    const double p = (double)integer_of(s, "p");
    double count = 1;
    for (int i = 0; i < window.count; i++) count *= (double)window.axes[i].size;
    check_floats(b, s->in[X]);
    const ValueId mean =
        pool(b, s, with_number(b, "pow", unary(b, "abs", s->in[X]), p), window, 0, 0);
    return norm_root(b, with_number(b, "mul", mean, count), p);
}

// Its window slides along the channels.
static ValueId local_response(Builder *b, const Step *s) {
    const ValueId x = s->in[X];
    if (!check_rank(b, x, 2, MAX_RANK) || !check_floats(b, x)) return NO_VALUE;
    const int64_t size = integer_of(s, "size");
    Window window = {2, {{size, 1, 1, (size - 1) / 2, size / 2}, {1, 1, 1}}};
    ValueId y = merge_axes(b, merge_axes(b, unary(b, "square", x), 2, rank_of(b, x)), 1, 1);
    y = pad_ahead(b, y, &window, 0);
    y = reshaped(b, pool_padded(b, s, y, &window, false), shape_of(b, x));
    y = with_number(b, "add", with_number(b, "mul", y, real_of(s, "alpha")), real_of(s, "bias"));
    return binary(b, "div", x, with_number(b, "pow", y, real_of(s, "beta")));
}

#define WINDOW                                                                                     \
    CHOICE("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),                             \
        INTEGERS("kernel_shape", 1, ANY_LENGTH), INTEGERS("strides", 1, ANY_LENGTH),               \
        INTEGERS("dilations", 1, ANY_LENGTH), INTEGERS("pads", 0, ANY_LENGTH)
#define CONVOLUTION WINDOW, INTEGER("group", 1, 1, ANY_LENGTH)
#define POOL WINDOW, FLAG("ceil_mode", 0)

// clang-format off
static const OnnxRule rules[] = {
    {"AveragePool", 1, {1, 1}, average_pool, .attributes = {POOL, FLAG("count_include_pad", 0)}},
    {"Conv", 1, {2, 3}, conv, .attributes = {CONVOLUTION}},
    {"ConvTranspose", 11, {2, 3}, conv_transpose,
     .attributes = {CONVOLUTION, INTEGERS("output_padding", 0, ANY_LENGTH),
                    INTEGERS("output_shape", 1, ANY_LENGTH)}},
    {"LRN", 1, {1, 1}, local_response, .widens = true,
     .attributes = {INTEGER("size", REQUIRED, 1, ANY_LENGTH), NUMBER("alpha", 1e-4),
                    NUMBER("beta", 0.75), NUMBER("bias", 1)}},
    {"LpPool", 2, {1, 1}, lp_pool, .widens = true,
     .attributes = {POOL, INTEGER("p", 2, 1, ANY_LENGTH)}},
    {"MaxPool", 1, {1, 1}, max_pool, .attributes = {POOL, FLAG("storage_order", 0)}},
};
// clang-format on

const OnnxRules window_rules = {rules, COUNT_OF(rules)};
