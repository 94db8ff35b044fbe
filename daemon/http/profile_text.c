#include "daemon/http/profile_text.h"

static double microseconds(Nanoseconds time) {
    return (double)time / MICROSECOND;
}

static void append_step(Text *text, const char *origin) {
    if (!origin) return;
    text_separate(text);
    text_append_quoted(text, origin);
}

// The user's steps whose work the node does.
static void append_steps_of(Text *text, const Node *node) {
    if (node->origin_count == 0) append_step(text, node->origin);
    for (size_t i = 0; i < node->origin_count; i++) append_step(text, node->origins[i]);
}

static void begin_kernel(Text *text, const char *op, Nanoseconds time) {
    text_separate(text);
    text_append_string(text, "{\"op\":");
    text_append_quoted(text, op);
    text_printf(text, ",\"microseconds\":%.3f,\"steps\":[", microseconds(time));
}

static void append_kernels(Text *text, const Job *job) {
    const Profile *profile = &job->profile;
    for (size_t i = 0; i < profile->node_count; i++) {
        const Node *node = &job->plan->graph.nodes[i];
        if (node_is_view(&job->plan->graph, node)) continue;
        begin_kernel(text, node->op->name, profile_time(profile, i));
        append_steps_of(text, node);
        text_append_string(text, "]}");
    }
    if (job->trainings.count == 0) return;
    begin_kernel(text, "update", profile_time(profile, profile->node_count));
    for (size_t i = 0; i < job->trainings.count; i++)
        append_step(text, job->trainings.items[i].origin);
    text_append_string(text, "]}");
}

void profile_append_quoted(Text *text, const Job *job) {
    Text json = {.meter = text->meter};
    text_printf(&json, "{\"queue_microseconds\":%.3f,\"device_microseconds\":%.3f,\"kernels\":[",
                microseconds(job->ticket.queue_time), microseconds(job->ticket.device_time));
    append_kernels(&json, job);
    text_append_string(&json, "]}");
    text->failed |= json.failed;
    text->was_refused |= json.was_refused;
    if (!json.failed) text_append_quoted(text, json.data);
    text_free(&json);
}
