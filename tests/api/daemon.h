// A real tensord process. It dies with the test program.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    pid_t pid; // 0 once it has ended
    int exit_status;
    int output; // a file that takes its stdout and stderr
    int port;   // of its first TCP listener
} Daemon;

// "cpu" or "cuda": what the tests were asked to run on.
const char *test_device(void);

// `words` are separated by spaces. Leading NAME=VALUE words are its environment, as in a shell.
void daemon_spawn(Daemon *daemon, const char *words);

// Spawns it on the tests' device and a free loopback port, and waits until it is ready.
void daemon_start(Daemon *daemon, const char *words);

// Waits for the text in its output, and returns what follows it.
const char *daemon_await_output(Daemon *daemon, const char *text);

// All its output so far. Valid until the next call.
const char *daemon_output(const Daemon *daemon);

bool daemon_is_running(Daemon *daemon);

// Does nothing once it has ended, when kill() would reach the whole process group.
void daemon_signal(const Daemon *daemon, int signal);

// Each returns the exit status, which is 128 + the signal if one ended it.
int daemon_wait(Daemon *daemon);
int daemon_stop(Daemon *daemon);

// Paces a loop that polls. False once a generous time has passed: `for (int i = 0; retry(&i);)`.
bool retry(int *attempts);
