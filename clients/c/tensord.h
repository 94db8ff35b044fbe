// libtensord: the C client of tensord. Link with `pkg-config --cflags --libs tensord`.
//
// A client serves one thread at a time and does not survive fork(). Clients share nothing.
// In each struct, zero asks for the default.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

// JSON without backslashes: TENSORD_JSON({"parameters": {"side": "right"}}).
#define TENSORD_JSON(...) #__VA_ARGS__

enum { TENSORD_MAX_RANK = 8 };

typedef struct Tensord Tensord;

typedef enum {
    TENSORD_OK,
    TENSORD_REFUSED,       // by the daemon; the error's code says why
    TENSORD_INVALID,       // an argument is wrong, and nothing was sent
    TENSORD_NO_REPLY,      // the request may or may not have been applied
    TENSORD_BAD_REPLY,     // whatever answered does not speak the protocol
    TENSORD_EPOCH_CHANGED, // the daemon restarted and may have lost state; returned once
    TENSORD_NO_MEMORY,     // in this process
} TensordStatus;

typedef struct {
    const char *message; // a sentence that names the cause
    const char *code;    // such as "shape_mismatch"
    int http_status;     // 0 if the daemon did not answer
} TensordError;

typedef struct {
    const char *url;     // http://…, https://… or unix:PATH; $TENSORD_URL, or 127.0.0.1:8000
    const char *token;   // $TENSORD_TOKEN
    const char *ca_file; // whom to trust for TLS; $TENSORD_CA_FILE, or the system's authorities
    const char *epoch;   // the one to expect; that of the first reply
    double timeout;      // seconds of silence before giving up; 300, and negative for ever
    int attempts;        // for a request whose connection fails or that finds the daemon busy; 4
    int connections;     // over which a large tensor travels; 4
    // Called in the caller's thread as bytes move. `total` is 0 while it is not known.
    void (*progress)(void *context, size_t done, size_t total);
    void *context;
    const char *durability; // "sync" or "deferred"; $TENSORD_DURABILITY, or the daemon's default
    void *reserved[3];
} TensordOptions;

typedef enum {
    TENSORD_NO_DATATYPE,
    TENSORD_BOOL,
    TENSORD_UINT8,
    TENSORD_UINT16,
    TENSORD_UINT32,
    TENSORD_UINT64,
    TENSORD_INT8,
    TENSORD_INT16,
    TENSORD_INT32,
    TENSORD_INT64,
    TENSORD_FP16,
    TENSORD_BF16,
    TENSORD_FP32,
    TENSORD_FP64,
} TensordDatatype;

typedef struct {
    const char *name;
    TensordDatatype datatype;
    int rank;
    size_t shape[TENSORD_MAX_RANK];
    const void *data;     // row-major
    const char *resident; // for an input, in place of the four above: a tensor in the daemon
} TensordTensor;

// It owns all that it points to, and may outlive its client.
typedef struct {
    const TensordTensor *tensors; // with their data aligned
    size_t count;
    const char *body; // the JSON, or what tensord_request() received; a NUL follows
    size_t size;
    const char *etag; // "" if there is none
} TensordReply;

// Connects on first use. `options` may be NULL. Close the client even if this fails.
TensordStatus tensord_open(Tensord **client, const TensordOptions *options);
void tensord_close(Tensord *client);

// Why the last call failed. Valid until the next.
const TensordError *tensord_error(const Tensord *client);
// The epoch that requests carry; "" before the first reply.
const char *tensord_epoch(const Tensord *client);

typedef struct {
    bool if_absent; // if the name is taken, be refused with "precondition_failed"
    double ttl;     // seconds without use after which the tensor is deleted; never
    void *reserved[2];
} TensordPutOptions;

// Below, `reply` may be NULL; `*reply` is NULL after a failure, and otherwise yours to free.

TensordStatus tensord_put(Tensord *client, const TensordTensor *tensor,
                          const TensordPutOptions *options);
TensordStatus tensord_get(Tensord *client, const char *name, TensordReply **reply);
TensordStatus tensord_delete(Tensord *client, const char *name);

typedef struct {
    const char *precision; // "tf32", "fp16" or "bf16"; "fp32"
    bool no_batching;      // never join its calls
    int keep;              // so many versions; 3
    const void *bytes;     // the file, if you have it in memory
    size_t size;
    void *reserved[4];
} TensordLoadOptions;

// Loads an ONNX file as a model, with the external data that it names in its folder. `path` may be
// NULL if the options have the bytes. The reply's body is the model's metadata.
TensordStatus tensord_load(Tensord *client, const char *model, const char *path,
                           const TensordLoadOptions *options, TensordReply **reply);

// Call an op or a model, step an optimizer, and run a program. `json` is the rest of the
// request, or NULL: "parameters", "outputs", "steps" and more "inputs", as in the HTTP API.
TensordStatus tensord_call(Tensord *client, const char *model, const TensordTensor *inputs,
                           size_t count, const char *json, TensordReply **reply);
TensordStatus tensord_step(Tensord *client, const char *optimizer, const TensordTensor *gradients,
                           size_t count, const char *json, TensordReply **reply);
TensordStatus tensord_run(Tensord *client, const TensordTensor *inputs, size_t count,
                          const char *json, TensordReply **reply);

// Applies a partial round of `accumulate`.
TensordStatus tensord_flush(Tensord *client, const char *optimizer, const char *json,
                            TensordReply **reply);

typedef struct {
    const char *method;
    const char *path;           // "/v2/optimizers/{name}/reset"
    const char *name;           // is percent-encoded and stands for {name}
    const char *const *query;   // key, value, …, NULL; a key whose value is NULL is left out
    const char *const *headers; // "If-Match: …", …, NULL
    const char *json;           // the body,
    const void *bytes;          // or this
    size_t size;
    double waits; // seconds for which the reply may be held, as by wait_step; adds to the timeout
} TensordRequest;

// Reaches every other route.
TensordStatus tensord_request(Tensord *client, const TensordRequest *request, TensordReply **reply);

// NULL if the reply has no tensor of that name.
const TensordTensor *tensord_find(const TensordReply *reply, const char *name);
void tensord_free(TensordReply *reply);

// The size of a tensor's data; 0 if its datatype or shape is not valid.
size_t tensord_bytes(const TensordTensor *tensor);

#ifdef __cplusplus
}
#endif
