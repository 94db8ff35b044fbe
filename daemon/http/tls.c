#include "daemon/http/tls.h"

#include "daemon/system/file.h"
#include "daemon/system/log.h"

#include <gnutls/gnutls.h>
#include <microhttpd.h>
#include <stdatomic.h>
#include <stdlib.h>

struct Credentials {
    atomic_size_t references;
    gnutls_certificate_credentials_t pair;
};

void credentials_release(Credentials *credentials) {
    if (!credentials || --credentials->references > 0) return;
    if (credentials->pair) gnutls_certificate_free_credentials(credentials->pair);
    free(credentials);
}

static gnutls_datum_t datum_of(const Text *text) {
    return (gnutls_datum_t){(unsigned char *)text->data, (unsigned)text->size};
}

static Status parse(const Text *certificate, const Text *key, Credentials **parsed) {
    Credentials *credentials = calloc(1, sizeof *credentials);
    if (!credentials) return fail_out_of_host_memory();
    credentials->references = 1;
    const gnutls_datum_t texts[] = {datum_of(certificate), datum_of(key)};
    int error = gnutls_certificate_allocate_credentials(&credentials->pair);
    if (error >= 0)
        error = gnutls_certificate_set_x509_key_mem(credentials->pair, &texts[0], &texts[1],
                                                    GNUTLS_X509_FMT_PEM);
    if (error >= 0) {
        *parsed = credentials;
        return STATUS_OK;
    }
    credentials_release(credentials);
    return fail(STATUS_BAD_PARAMETER,
                "--tls-cert and --tls-key must be a PEM certificate and its key: %s",
                gnutls_strerror(error));
}

static Status read_watched(FileWatch *watch, const char *option, Text *text) {
    return status_about(system_file_read(watch->path, text), option, watch->path);
}

static Status load(Tls *tls, Text *certificate, Text *key) {
    tls->certificate_file = file_watch(tls->certificate_file.path);
    tls->key_file = file_watch(tls->key_file.path);
    TRY(read_watched(&tls->certificate_file, "--tls-cert", certificate));
    TRY(read_watched(&tls->key_file, "--tls-key", key));
    Credentials *loaded = NULL;
    TRY(parse(certificate, key, &loaded));
    pthread_mutex_lock(&tls->mutex);
    Credentials *former = tls->current;
    tls->current = loaded;
    pthread_mutex_unlock(&tls->mutex);
    credentials_release(former);
    return STATUS_OK;
}

Status tls_open(Tls *tls, const Options *options) {
    *tls = (Tls){{options->tls_cert}, {options->tls_key}, .mutex = PTHREAD_MUTEX_INITIALIZER};
    return options->tls_cert ? load(tls, &tls->certificate, &tls->key) : STATUS_OK;
}

void tls_close(Tls *tls) {
    credentials_release(tls->current);
    text_free(&tls->certificate);
    text_free(&tls->key);
}

void tls_refresh(Tls *tls, bool always) {
    const bool has_new_certificate = file_has_changed(&tls->certificate_file);
    const bool has_new_key = file_has_changed(&tls->key_file);
    if (!tls->current || !(always || has_new_certificate || has_new_key)) return;
    Text certificate = {0};
    Text key = {0};
    if (load(tls, &certificate, &key) == STATUS_OK)
        log_line("read a certificate from %s", tls->certificate_file.path);
    else
        log_line("keeping the present certificate: %s", status_message());
    text_free(&certificate);
    text_free(&key);
}

Credentials *tls_equip(Tls *tls, struct MHD_Connection *http) {
    pthread_mutex_lock(&tls->mutex);
    Credentials *credentials = tls->current;
    credentials->references++;
    pthread_mutex_unlock(&tls->mutex);
    gnutls_credentials_set(
        MHD_get_connection_info(http, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session,
        GNUTLS_CRD_CERTIFICATE, credentials->pair);
    return credentials;
}
