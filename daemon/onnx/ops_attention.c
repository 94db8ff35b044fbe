#include "daemon/onnx/phrases.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };
enum { BATCH, HEAD, TOKEN, WIDTH, RANK };

// [batch, token, heads * width] as [batch, token, head, width].
static ValueId split_heads(Builder *b, const Step *s, ValueId x, const char *attribute) {
    const size_t heads = (size_t)integer_of(s, attribute);
    if (heads == 0) return refuse(b, "inputs of 3 dimensions need %s", attribute);
    return split_axis(b, x, 2, SHAPE(b, heads, length_along(b, x, 2) / heads));
}

static ValueId swap_heads_and_tokens(Builder *b, ValueId x) {
    return permuted(b, x, ORDER(0, 2, 1, 3));
}

static ValueId by_head(Builder *b, const Step *s, int input, const char *attribute) {
    const ValueId x = s->in[input];
    if (!check_rank(b, x, 3, RANK) || rank_of(b, x) == RANK) return x;
    return swap_heads_and_tokens(b, split_heads(b, s, x, attribute));
}

// The keys or the values, after those of the past.
static ValueId present(Builder *b, const Step *s, int input, int past) {
    const ValueId x = by_head(b, s, input, "kv_num_heads");
    return s->in[past] == NO_VALUE ? x : joined(b, (ValueId[]){s->in[past], x}, 2, TOKEN);
}

// Each of its heads serves a group of the query's.
static ValueId for_each_head(Builder *b, ValueId x, size_t heads) {
    const Shape shape = shape_of(b, x);
    const size_t *dims = shape.dims;
    if (dims[HEAD] == heads) return x;
    if (dims[HEAD] == 0 || heads % dims[HEAD] != 0)
        return mismatch(b, "%zu heads cannot share %zu", heads, dims[HEAD]);
    const Shape grouped =
        SHAPE(b, dims[BATCH], dims[HEAD], heads / dims[HEAD], dims[TOKEN], dims[WIDTH]);
    return merge_axes(b, expand(b, merge_axes(b, x, TOKEN, TOKEN), grouped), HEAD, HEAD + 2);
}

static ValueId hidden(Builder *b, ValueId like) {
    return scalar(b, -(double)INFINITY, datatype_of(b, like));
}

// A mask is absent, or BOOL, or is added to the scores.
static ValueId narrowed(Builder *b, ValueId mask, ValueId is_seen) {
    if (mask == NO_VALUE) return is_seen;
    return is_float(b, mask) ? where(b, is_seen, mask, hidden(b, mask))
                             : binary(b, "logical_and", mask, is_seen);
}

// It hides the keys that it is too short for.
static ValueId given_mask(Builder *b, const Step *s, size_t keys) {
    ValueId mask = s->in[MASK];
    const int last = rank_of(b, mask) - 1;
    if (datatype_is_integer(datatype_of(b, mask)))
        mask = cast(b, mask, datatype_of(b, s->in[QUERY]));
    if (last < 0 || length_along(b, mask, last) >= keys ||
        (length_along(b, mask, last) == 1 && s->blueprint->opset < 24))
        return mask;
    return padded(b, mask, last, 0, (int64_t)(keys - length_along(b, mask, last)), hidden(b, mask));
}

// `is_causal` is cleared if the mask has had to take that on.
static ValueId whole_mask(Builder *b, const Step *s, size_t queries, size_t keys, bool *is_causal) {
    const int64_t left = integer_of(s, "left_window_size");
    const int64_t right = *is_causal ? 0 : integer_of(s, "right_window_size");
    const ValueId key = positions_along(b, keys, 1, 2);
    ValueId mask = given_mask(b, s, keys);
    ValueId query = positions_along(b, queries, 0, 2);
    if (s->in[PAST_KEY] != NO_VALUE) {
        query = with_number(b, "add", query, (double)length_along(b, s->in[PAST_KEY], TOKEN));
    } else if (s->in[KEY_COUNTS] != NO_VALUE) {
        const ValueId counts = by_channel(b, s->in[KEY_COUNTS], RANK + 1);
        query = binary(b, "add", query, with_number(b, "sub", counts, (double)queries));
        mask = narrowed(b, mask, binary(b, "lt", key, counts));
    }
    *is_causal &= s->in[PAST_KEY] == NO_VALUE && s->in[KEY_COUNTS] == NO_VALUE;
    if (left >= 0)
        mask = narrowed(b, mask, binary(b, "ge", key, with_number(b, "sub", query, (double)left)));
    if (right >= 0 && !*is_causal)
        mask = narrowed(b, mask, binary(b, "le", key, with_number(b, "add", query, (double)right)));
    return mask;
}

// For a node that caps its scores, or returns them.
static ValueId attend_in_steps(Builder *b, const Step *s, const ValueId *in, double scale,
                               bool is_causal) {
    enum { PRODUCT, CAPPED, MASKED, WEIGHTS, STAGE_COUNT };
    const Datatype datatype = datatype_of(b, in[QUERY]);
    const double cap = real_of(s, "softcap");
    ValueId stages[STAGE_COUNT];
    ValueId x =
        build(b, "matmul", ON(with_number(b, "mul", widen(b, in[QUERY]), scale), widen(b, in[KEY])),
              WITH({"transpose_b", true}));
    stages[PRODUCT] = x;
    if (cap > 0) x = with_number(b, "mul", unary(b, "tanh", with_number(b, "div", x, cap)), cap);
    stages[CAPPED] = x;
    ValueId mask = in[MASK];
    if (is_causal)
        mask = narrowed(b, mask,
                        binary(b, "le", positions_along(b, length_along(b, x, WIDTH), 1, 2),
                               positions_along(b, length_along(b, x, TOKEN), 0, 2)));
    if (mask != NO_VALUE)
        x = is_float(b, mask) ? binary(b, "add", x, cast(b, mask, datatype_of(b, x)))
                              : where(b, mask, x, hidden(b, x));
    stages[MASKED] = x;
    // A query that may see no key gives zeros.
    const ValueId is_blind = binary(b, "eq", reduce(b, "amax", x, 1U << WIDTH), hidden(b, x));
    const ValueId zero = scalar(b, 0, datatype_of(b, x));
    stages[WEIGHTS] = where(b, is_blind, zero, unary(b, "softmax", where(b, is_blind, zero, x)));
    s->out[3] = cast(b, stages[integer_of(s, "qk_matmul_output_mode")], datatype);
    const ValueId values = cast(b, in[VALUE], datatype_of(b, x));
    return cast(b, binary(b, "matmul", stages[WEIGHTS], values), datatype);
}

static ValueId attention(Builder *b, const Step *s) {
    if ((s->in[PAST_KEY] == NO_VALUE) != (s->in[PAST_VALUE] == NO_VALUE) ||
        (s->in[PAST_KEY] != NO_VALUE && s->in[KEY_COUNTS] != NO_VALUE))
        return refuse(b, "past_key needs past_value, and rules out nonpad_kv_seqlen");
    const ValueId query = by_head(b, s, QUERY, "q_num_heads");
    const Shape shape = shape_of(b, query);
    s->out[1] = present(b, s, KEY, PAST_KEY);
    s->out[2] = present(b, s, VALUE, PAST_VALUE);
    bool is_causal = integer_of(s, "is_causal");
    const ValueId in[] = {
        query, for_each_head(b, s->out[1], shape.dims[HEAD]),
        for_each_head(b, s->out[2], shape.dims[HEAD]),
        whole_mask(b, s, shape.dims[TOKEN], length_along(b, s->out[1], TOKEN), &is_causal)};
    const double scale = attribute_of(s, "scale")
                             ? real_of(s, "scale")
                             : 1 / sqrt((double)max_size(shape.dims[WIDTH], 1));
    const ValueId y = real_of(s, "softcap") > 0 || is_wanted(s, 3)
                          ? attend_in_steps(b, s, in, scale, is_causal)
                          : build(b, "attention", ON(in[QUERY], in[KEY], in[VALUE], in[MASK]),
                                  WITH({"is_causal", is_causal}, {"scale", scale}));
    return rank_of(b, s->in[QUERY]) == RANK ? y : merge_axes(b, swap_heads_and_tokens(b, y), 2, 4);
}

// The cosines or the sines, as [batch, token, width / 2] with an axis for the heads.
static ValueId angles(Builder *b, const Step *s, int input, int head_axis) {
    enum { POSITIONS = 3 };
    const ValueId table = s->in[input];
    const ValueId x =
        s->in[POSITIONS] == NO_VALUE ? table : binary(b, "embedding", s->in[POSITIONS], table);
    return check_rank(b, x, 3, 3) ? merge_axes(b, x, head_axis, head_axis) : NO_VALUE;
}

static ValueId rotary_embedding(Builder *b, const Step *s) {
    const Shape shape = shape_of(b, s->in[0]);
    if (!check_rank(b, s->in[0], 3, RANK)) return NO_VALUE;
    const ValueId x = shape.rank == RANK ? s->in[0] : split_heads(b, s, s->in[0], "num_heads");
    const ValueId cosine = angles(b, s, 1, shape.rank == RANK ? HEAD : TOKEN);
    const ValueId sine = angles(b, s, 2, shape.rank == RANK ? HEAD : TOKEN);
    const size_t width = length_along(b, x, WIDTH);
    const size_t given = (size_t)integer_of(s, "rotary_embedding_dim");
    const size_t turned = given > 0 ? given : width;
    // A pair is two neighbours, or an element of each half.
    const bool is_interleaved = integer_of(s, "interleaved");
    const int axis = WIDTH + is_interleaved;
    const ValueId pairs =
        split_axis(b, sliced(b, x, WIDTH, 0, turned), WIDTH,
                   is_interleaved ? SHAPE(b, turned / 2, 2) : SHAPE(b, 2, turned / 2));
    const ValueId u = without_axes(b, sliced(b, pairs, axis, 0, 1), 1U << axis);
    const ValueId v = without_axes(b, sliced(b, pairs, axis, 1, 2), 1U << axis);
    ValueId parts[] = {binary(b, "sub", binary(b, "mul", cosine, u), binary(b, "mul", sine, v)),
                       binary(b, "add", binary(b, "mul", sine, u), binary(b, "mul", cosine, v))};
    for (size_t i = 0; i < 2; i++) parts[i] = merge_axes(b, parts[i], axis, axis);
    parts[0] = merge_axes(b, joined(b, parts, 2, axis), WIDTH, WIDTH + 2);
    parts[1] = sliced(b, x, WIDTH, turned, width);
    return reshaped(b, joined(b, parts, turned < width ? 2 : 1, WIDTH), shape);
}

#define COUNT(name) INTEGER(name, 0, 0, ANY_LENGTH)
#define WINDOW(name) INTEGER(name, -1, -1, MAX_ELEMENTS)

// clang-format off
static const OnnxRule rules[] = {
    {"Attention", 23, {3, 7}, attention, .more_outputs = 3,
     .attributes = {FLAG("is_causal", 0), NUMBER("scale", 0), NUMBER("softcap", 0),
                    COUNT("q_num_heads"), COUNT("kv_num_heads"),
                    INTEGER("qk_matmul_output_mode", 0, 0, 3), TYPE("softmax_precision", 0),
                    WINDOW("left_window_size"), WINDOW("right_window_size")}},
    {"RotaryEmbedding", 23, {3, 4}, rotary_embedding, .statistics = INPUT(1) | INPUT(2),
     .indices = 3, .widens = true,
     .attributes = {FLAG("interleaved", 0), COUNT("num_heads"), COUNT("rotary_embedding_dim")}},
};
// clang-format on

const OnnxRules attention_rules = {rules, COUNT_OF(rules)};
