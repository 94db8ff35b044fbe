// The route table, and the handlers that it names.
#pragma once

#include "daemon/http/request.h"
#include "daemon/http/target.h"

// Who else may ask: a browser before it has a token, --metrics-listen, or a probe past the limit.
typedef enum { FOR_CLIENTS, FOR_BROWSERS, FOR_MONITORING, FOR_READINESS, FOR_LIVENESS } Audience;

// Runs once the body has arrived, and fills in the reply.
typedef Status Handler(Exchange *exchange);

struct Route {
    const char *method;
    const char *pattern;
    Handler *respond;
    const Receiver *receiver;      // NULL: a body is ignored
    const char *const *query_keys; // NULL: any, as in Triton
    Audience audience;
};

// The last stands for every request that matches none.
size_t route_count(void);
const Route *route_at(size_t index);

// Sets the exchange's route and name.
Status route_find(Exchange *exchange, const char *method, Path *path);

// server_routes.c
Handler get_server, get_health, get_metrics, save_checkpoint;

// asset_routes.c
Handler get_page, get_page_script, get_page_style, get_openapi;

// model_routes.c
Handler get_model, get_model_ready, get_model_config, list_models;
Handler publish_model, delete_model, get_model_program, check_program;

// model_upload.c
extern const Receiver model_receiver;
Handler put_model;

// repository_routes.c
extern const Receiver load_receiver;
Handler load_model, unload_model;

// statistics_routes.c
Handler get_model_statistics;

// op_routes.c
Handler list_ops, get_op;

// infer_routes.c
extern const Receiver infer_receiver, run_receiver, step_receiver, flush_receiver;
Handler run_inference;

// tensor_routes.c and upload_routes.c
Handler get_tensor, delete_tensor, move_tensor;
extern const Receiver put_receiver, patch_receiver;
Handler put_tensor, patch_tensor;

// safetensors_routes.c
extern const Receiver safetensors_receiver;
Handler list_tensors, put_tensors, delete_tensors, get_optimizer_state, put_optimizer_state,
    patch_optimizer_state;

// optimizer_routes.c
Handler put_optimizer, get_optimizer, patch_optimizer, reset_optimizer, delete_optimizer,
    list_optimizers;

// session_routes.c and usage_routes.c
Handler post_session, delete_session, get_usage;

// queue_routes.c
Handler list_requests, cancel_request;

// sharing_routes.c
Handler get_regions, register_region, unregister_regions, create_export, release_export;
