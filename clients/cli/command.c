#include "clients/cli/command.h"

#include "clients/cli/files.h"
#include "clients/cli/output_file.h"
#include "clients/cli/progress.h"

#include <stdint.h>
#include <stdio.h>

#define VALUES                                                                                     \
    "A VALUE is @TENSOR for a resident tensor, a .npy or .json file, FILE.safetensors:KEY, - "     \
    "for\n"                                                                                        \
    "standard input, or JSON such as [1,2]. Any other NAME=TEXT is a parameter, such as "          \
    "side=right\n"                                                                                 \
    "or store.y=kept; outputs=A,B chooses outputs. -o writes .npy, .safetensors or .json.\n"
#define SETTINGS "For example: params=w,b algorithm=adamw lr=0.01 betas=0.9,0.99, or groups=JSON.\n"
#define WRITES "--output --format"

const Command commands[] = {
    {"status", "", 0, 0, show_status, "the daemon's device, and your memory"},
    {"usage", "", 0, 0, show_usage, "what holds your memory, and whose it is"},
    {"top", "[SECONDS]", 0, 1, show_top, "queues, batches and device time, by tenant and model",
     NULL,
     "It measures over SECONDS (1), again and again on a terminal. BATCH is the mean rows in a "
     "run,\n"
     "WAIT a call's mean time in the queue, and DEVICE the share of the device's time.\n"
     "With --url at the daemon's --metrics-listen address, it shows all tenants.\n"},
    {"ops", "[OP]", 0, 1, show_ops, "list the ops, or describe one"},
    {"ls", "[PREFIX]", 0, 1, list_tensors, "list tensors"},
    {"put", "[NAME] FILE", 1, 2, put_tensor,
     "store a .npy, JSON or raw file, or all of a .safetensors",
     "--datatype --shape --format --ttl --if-absent --prefix",
     "FILE may be - for standard input. A .safetensors of several tensors takes no NAME.\n"},
    {"get", "[NAME]", 0, 1, get_tensor, "show or save a tensor, or save all with a prefix",
     WRITES " --prefix",
     "Without NAME, -o FILE.safetensors takes every tensor whose name starts with --prefix.\n"
     "Their names in the file lack the prefix, which put --prefix adds.\n"},
    {"rm", "[NAME]...", 0, SIZE_MAX, remove_tensors, "delete tensors, or all with a prefix",
     "--prefix", "With --prefix it deletes all of them, or none if one is held.\n"},
    {"mv", "NAME NEW", 2, 2, move_tensor, "rename a tensor, replacing NEW"},
    {"call", "MODEL [NAME=VALUE]...", 1, SIZE_MAX, call_model, "call an op or a model", WRITES,
     VALUES "\n  tensorctl call digitize x=data.npy boundaries=@edges side=right -o bins.npy\n"},
    {"run", "FILE [NAME=VALUE]...", 1, SIZE_MAX, run_program, "run the program in a JSON file",
     WRITES, VALUES},
    {"model ls", "", 0, 0, list_models, "list ops, stored programs and ONNX models"},
    {"model put", "NAME FILE", 2, 2, put_model, "load an ONNX file, or store a program in JSON",
     "--precision --no-batching --keep",
     "An ONNX file's external data goes along. The options are for ONNX files.\n"},
    {"model adapter", "NAME BASE [SETTING=VALUE]...", 2, SIZE_MAX, make_adapter,
     "make a low-rank adapter of a model", NULL,
     "For example: rank=16 alpha=32 targets=query,value seed=1 version=2 keep=1.\n"},
    {"model get", "NAME", 1, 1, get_model, "save its newest version as an ONNX file", "--output"},
    {"model show", "NAME", 1, 1, show_model, "a model's versions, inputs and outputs"},
    {"model publish", "NAME", 1, 1, publish_model, "make its working weights the next version"},
    {"model versions", "NAME", 1, 1, list_versions, "list its versions, oldest first"},
    {"model unload", "NAME", 1, 1, unload_model, "stop serving it, and keep its weights"},
    {"model load", "NAME", 1, 1, load_model, "serve it again, or load it from the repository"},
    {"model rm", "NAME [VERSION]", 1, 2, remove_model, "delete a model, or one of its versions"},
    {"optimizer ls", "", 0, 0, list_optimizers, "list optimizers"},
    {"optimizer show", "NAME", 1, 1, show_optimizer, "its settings and step"},
    {"optimizer create", "NAME SETTING=VALUE...", 2, SIZE_MAX, create_optimizer, "create one", NULL,
     SETTINGS},
    {"optimizer set", "NAME SETTING=VALUE...", 2, SIZE_MAX, change_optimizer, "change its settings",
     NULL, SETTINGS},
    {"optimizer step", "NAME [NAME=VALUE]...", 1, SIZE_MAX, step_optimizer, "submit gradients",
     WRITES, VALUES},
    {"optimizer flush", "NAME [NAME=VALUE]...", 1, SIZE_MAX, flush_optimizer,
     "apply a partial round", WRITES},
    {"optimizer wait", "NAME STEP [SECONDS]", 2, 3, wait_for_optimizer,
     "wait for a step; 30 s by default"},
    {"optimizer reset", "NAME", 1, 1, reset_optimizer, "zero its moments and counts"},
    {"optimizer save", "NAME FILE", 2, 2, save_optimizer, "write its state as safetensors"},
    {"optimizer load", "NAME FILE", 2, 2, load_optimizer, "replace its state"},
    {"optimizer rm", "NAME", 1, 1, remove_optimizer, "delete it, and keep its parameters"},
    {"session rm", "ID...", 1, SIZE_MAX, end_sessions, "end sessions, and delete what they own"},
    {"requests", "", 0, 0, list_requests, "list your calls that are waiting or running"},
    {"cancel", "ID...", 1, SIZE_MAX, cancel_requests, "stop some of them"},
    {"checkpoint", "", 0, 0, save_checkpoint, "save deferred changes, and empty the log"},
    {"metrics", "", 0, 0, show_metrics, "print the Prometheus metrics"},
    {"token", "TENANT", 1, 1, make_token, "make a token, and its entry for --tenants"},
    {"request", "METHOD PATH [FILE]", 2, 3, send_request, "send any request", "--output"},
    {0},
};

Status checked(Invocation *invocation, TensordStatus status) {
    progress_end();
    if (status == TENSORD_OK) return STATUS_OK;
    const TensordError *error = tensord_error(invocation->client);
    invocation->failure = status;
    return fail(STATUS_UNAVAILABLE, "%s (%s)", error->message, error->code);
}

void show_reply(const Invocation *invocation, TensordReply *reply,
                void (*show)(const json_t *reply)) {
    json_t *parsed = json_loadb(reply->body, reply->size, 0, NULL);
    if (invocation->json)
        puts(reply->body);
    else if (show && parsed)
        show(parsed);
    json_decref(parsed);
    tensord_free(reply);
}

Status ask(Invocation *invocation, const TensordRequest *request,
           void (*show)(const json_t *reply)) {
    TensordReply *reply = NULL;
    TRY(checked(invocation, tensord_request(invocation->client, request, &reply)));
    show_reply(invocation, reply, show);
    return STATUS_OK;
}

Status delete_each(Invocation *invocation, const char *path) {
    for (size_t i = 0; i < invocation->word_count; i++)
        TRY(ask(invocation, &(TensordRequest){"DELETE", path, invocation->words[i]}, NULL));
    return STATUS_OK;
}

Status fetch_json(Invocation *invocation, const TensordRequest *request, json_t **parsed) {
    TensordReply *reply = NULL;
    TRY(checked(invocation, tensord_request(invocation->client, request, &reply)));
    *parsed = json_loadb(reply->body, reply->size, 0, NULL);
    tensord_free(reply);
    return STATUS_OK;
}

Status download(Invocation *invocation, const TensordRequest *request) {
    TensordReply *reply = NULL;
    TRY(check_writable(invocation->output));
    TRY(checked(invocation, tensord_request(invocation->client, request, &reply)));
    const Status status = write_file(invocation->output, &(Piece){reply->body, reply->size}, 1);
    tensord_free(reply);
    return status;
}

Status upload(Invocation *invocation, TensordRequest request, const char *path,
              void (*show)(const json_t *reply)) {
    Text file = {0};
    Status status = read_file(path, &file);
    request.bytes = file.data;
    request.size = file.size;
    if (status == STATUS_OK) status = ask(invocation, &request, show);
    text_free(&file);
    return status;
}
