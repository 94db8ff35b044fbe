// The thread that deletes what has expired. That waits for the disk, which the main one must not.
#pragma once

#include "daemon/service/accounts.h"

#include <semaphore.h>

// Zero is a stopped one.
typedef struct {
    Accounts *accounts;
    bool is_running;
    pthread_t thread;
    sem_t stop;
} Housekeeper;

// It first deletes what a start has brought back, so that no request sees that.
Status housekeeper_start(Housekeeper *housekeeper, Accounts *accounts);
void housekeeper_stop(Housekeeper *housekeeper);
