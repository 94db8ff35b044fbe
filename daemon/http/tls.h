// The certificate and its key. A new pair serves new connections, and the others keep theirs.
#pragma once

#include "daemon/system/file_watch.h"
#include "daemon/system/options.h"
#include "protocol/text.h"

#include <pthread.h>

struct MHD_Connection;

typedef struct Credentials Credentials;

// Zero is one that is closed, or that the options do not ask for.
typedef struct {
    FileWatch certificate_file;
    FileWatch key_file;
    Text certificate; // the first pair, with which libmicrohttpd starts
    Text key;
    pthread_mutex_t mutex;
    Credentials *current;
} Tls;

// Close it whatever the result.
Status tls_open(Tls *tls, const Options *options);
void tls_close(Tls *tls);
// Reads the files again if they have changed, or in any case. A bad pair is logged, and not used.
void tls_refresh(Tls *tls, bool always);

// Before the handshake. Release the result once the connection has closed.
Credentials *tls_equip(Tls *tls, struct MHD_Connection *http);
// Takes NULL.
void credentials_release(Credentials *credentials);
