#include "daemon/http/acceptor.h"

#include "daemon/system/clock.h"
#include "protocol/util.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

static void *accept_until_stopped(void *argument) {
    const Acceptor *acceptor = argument;
    struct pollfd watched[] = {{acceptor->stop_event, POLLIN}, {acceptor->listening, POLLIN}};
    while (poll(watched, COUNT_OF(watched), -1) < 0 || watched[0].revents == 0) {
        struct sockaddr_storage storage;
        struct sockaddr *peer = (struct sockaddr *)&storage;
        socklen_t length = sizeof storage;
        const int socket =
            accept4(acceptor->listening, peer, &length, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (socket >= 0)
            acceptor->take(acceptor->context, socket, peer, length);
        else if (errno != EAGAIN && errno != ECONNABORTED)
            clock_sleep(MILLISECOND); // until a file or some memory is free
    }
    return NULL;
}

Status acceptor_start(Acceptor *acceptor) {
    acceptor->stop_event = eventfd(0, EFD_CLOEXEC);
    acceptor->is_running =
        acceptor->stop_event >= 0 &&
        pthread_create(&acceptor->thread, NULL, accept_until_stopped, acceptor) == 0;
    if (acceptor->is_running) return STATUS_OK;
    if (acceptor->stop_event >= 0) close(acceptor->stop_event);
    return fail(STATUS_UNAVAILABLE, "cannot start a thread to accept connections");
}

void acceptor_stop(Acceptor *acceptor) {
    if (!acceptor->is_running) return;
    eventfd_write(acceptor->stop_event, 1);
    pthread_join(acceptor->thread, NULL);
    close(acceptor->stop_event);
    acceptor->is_running = false;
}
