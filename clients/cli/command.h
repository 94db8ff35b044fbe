// A command of tensorctl, and what it is given.
#pragma once

#include "clients/c/tensord.h"
#include "protocol/text.h"

#include <jansson.h>

typedef struct {
    char **words; // those that are not options, after the command's name
    size_t word_count;
    const char *output;
    const char *format;
    const char *datatype;
    const char *shape;
    const char *prefix;
    const char *ttl;
    const char *precision;
    const char *keep;
    const char *url;
    const char *ca_file;
    const char *timeout;
    const char *durability;
    const char *json; // this and the rest are flags
    const char *if_absent;
    const char *no_batching;
    const char *help;
    const char *version;

    Tensord *client;
    TensordStatus failure; // of the call that failed, if it was the library's
} Invocation;

typedef Status Action(Invocation *invocation);

typedef struct {
    const char *name; // one word or two
    const char *arguments;
    size_t least_words;
    size_t most_words;
    Action *run;
    const char *summary;
    const char *options; // those that it takes beyond the common ones
    const char *details;
} Command;

// Ends with one that has no name.
extern const Command commands[];

// Makes a Status of what the library returned.
Status checked(Invocation *invocation, TensordStatus status);

// Shows it as it is with --json, and otherwise by `show`, if any. Then frees it.
void show_reply(const Invocation *invocation, TensordReply *reply,
                void (*show)(const json_t *reply));
// Sends a request, and shows its reply so.
Status ask(Invocation *invocation, const TensordRequest *request,
           void (*show)(const json_t *reply));
// Sends DELETE to `path` for each word, as its {name}.
Status delete_each(Invocation *invocation, const char *path);
// Sends a request, and parses its reply, which is yours to free.
Status fetch_json(Invocation *invocation, const TensordRequest *request, json_t **parsed);
// Sends a request, and writes the body of its reply where -o says.
Status download(Invocation *invocation, const TensordRequest *request);
// Sends a request whose body is a file's.
Status upload(Invocation *invocation, TensordRequest request, const char *path,
              void (*show)(const json_t *reply));

// server_commands.c
Action show_status, show_ops, show_metrics, save_checkpoint, make_token, send_request;
// model_commands.c
Action list_models, put_model, get_model, show_model, publish_model, list_versions, remove_model;
Action load_model, unload_model, make_adapter;
// tensor_commands.c
Action list_tensors, put_tensor, get_tensor, remove_tensors, move_tensor;
// usage_commands.c
Action show_usage, end_sessions;
// queue_commands.c
Action list_requests, cancel_requests;
// top_command.c
Action show_top;
// call_commands.c
Action call_model, run_program, step_optimizer, flush_optimizer;
// optimizer_commands.c
Action list_optimizers, show_optimizer, create_optimizer, change_optimizer, wait_for_optimizer;
Action reset_optimizer, remove_optimizer, save_optimizer, load_optimizer;
