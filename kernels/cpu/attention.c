#include "kernels/cpu/attention.h"

// Queries go side by side through the vectors, so a few would leave them nearly empty.
bool cpu_can_attend(const Backend *backend, const Attention *attention) {
    enum { FEWEST_QUERIES = 4 };
    // A task is not stopped, and for the gradients it takes a whole matrix.
    enum { MOST_SCORES = 1 << 20 };
    (void)backend;
    if (attention->backward && attention->queries * attention->keys > MOST_SCORES) return false;
    return !datatype_is_half(attention->datatype) && attention->queries >= FEWEST_QUERIES &&
           max_size(attention->width, attention->value_width) <= WIDEST_HEAD;
}

void cpu_attention(Lane *lane, const Attention *attention) {
    CPU_PASS(AttentionLoop, cpu_attend, lane, attention->datatype)(lane, attention);
}
