// Inside the library a failure is a Status with its sentence, as everywhere in protocol/. One that
// did not arise here also leaves a Verdict, and client_conclude() makes the public error of both.
#pragma once

#include "clients/c/tensord.h"
#include "protocol/text.h"

#include <curl/curl.h>
#include <stdatomic.h>

enum { MAX_CONNECTIONS = 32, MAX_HEADER_VALUE = 128 };

typedef struct {
    TensordStatus status;
    int http_status;
    char code[64];
} Verdict;

// Serves one thread.
typedef struct {
    Tensord *client;
    CURL *curl;   // NULL until first used
    Text headers; // of the last reply: each line, ended by a NUL
    Verdict verdict;
    char new_epoch[MAX_HEADER_VALUE]; // with TENSORD_EPOCH_CHANGED
    char curl_error[CURL_ERROR_SIZE];
} Connection;

typedef struct {
    char text[64];
} UniqueId;

struct Tensord {
    TensordOptions options; // with the defaults, and without the strings, which follow
    Text base_url;
    Text socket_path;
    Text authorization;
    const char *durability; // NULL: the daemon's
    Text ca_file;
    char epoch[MAX_HEADER_VALUE];
    bool is_open;

    unsigned long long seed[2];
    atomic_ullong ids_issued;

    // The first is the caller's thread's. The others carry stripes.
    Connection connections[MAX_CONNECTIONS];

    TensordError error;
    char error_code[sizeof(Verdict)];
    char error_message[STATUS_MESSAGE_SIZE];
};

// No other client or call has the same.
UniqueId client_unique_id(Tensord *client);

// Ends every public call.
TensordStatus client_conclude(Tensord *client, Status status);

// Each turns the thread's sentence into a failure that did not arise here.
Status connection_fail(Connection *connection, TensordStatus status, int http, const char *code);
Status connection_check_reply(Connection *connection, Status status);

// Whether the daemon refused with that status. If so the refusal is forgotten.
bool connection_take_refusal(Connection *connection, int http_status);

Status check_header_text(const char *what, const char *text);
