#include "tests/api/daemon.h"

#include "tests/testing.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { POLL_MICROSECONDS = 5000, MAX_POLLS = 6000, MAX_WORDS = 32 };

bool retry(int *attempts) {
    if (*attempts > 0) usleep(POLL_MICROSECONDS);
    return ++*attempts <= MAX_POLLS;
}

const char *test_device(void) {
    const char *device = getenv("TENSORD_TEST_DEVICE");
    return device ? device : "cpu";
}

static void become_daemon(char *words, int output) {
    char *arguments[MAX_WORDS + 1] = {NULL};
    size_t count = 1;
    while (words && count < MAX_WORDS) {
        char *word = strsep(&words, " ");
        if (count == 1 && *word != '-' && strchr(word, '='))
            putenv(word);
        else if (*word)
            arguments[count++] = word;
    }
    char *program = getenv("TENSORD_TEST_DAEMON");
    arguments[0] = program ? program : "build/bin/tensord";
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    closefrom(STDERR_FILENO + 1);
    execv(arguments[0], arguments);
    perror(arguments[0]);
    _exit(127);
}

void daemon_spawn(Daemon *daemon, const char *words) {
    char copy[1024];
    snprintf(copy, sizeof copy, "%s", words);
    *daemon = (Daemon){.output = memfd_create("tensord output", 0)};
    assert_true(daemon->output >= 0);
    const pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid == 0) become_daemon(copy, daemon->output);
    daemon->pid = pid;
}

void daemon_start(Daemon *daemon, const char *words) {
    char all[1024];
    snprintf(all, sizeof all, "TENSORD_DEVICE=%s TENSORD_LISTEN=127.0.0.1:0 %s", test_device(),
             words);
    daemon_spawn(daemon, all);
    daemon_await_output(daemon, "ready.");
    const char *port = daemon_await_output(daemon, "://127.0.0.1:");
    daemon->port = (int)strtol(port, NULL, 10);
}

const char *daemon_output(const Daemon *daemon) {
    static char output[1 << 16];
    const ssize_t size = pread(daemon->output, output, sizeof output - 1, 0);
    output[size > 0 ? size : 0] = '\0';
    return output;
}

const char *daemon_await_output(Daemon *daemon, const char *text) {
    for (int attempts = 0; retry(&attempts);) {
        const bool running = daemon_is_running(daemon);
        const char *found = strstr(daemon_output(daemon), text);
        if (found && strchr(found, '\n')) return found + strlen(text);
        if (!running) break;
    }
    fail_test("tensord did not print \"%s\":\n%s", text, daemon_output(daemon));
}

bool daemon_is_running(Daemon *daemon) {
    int status = 0;
    if (daemon->pid == 0) return false;
    if (waitpid(daemon->pid, &status, WNOHANG) == 0) return true;
    daemon->exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    daemon->pid = 0;
    return false;
}

void daemon_signal(const Daemon *daemon, int signal) {
    if (daemon->pid > 0) kill(daemon->pid, signal);
}

int daemon_wait(Daemon *daemon) {
    for (int attempts = 0; daemon_is_running(daemon);)
        if (!retry(&attempts)) daemon_signal(daemon, SIGKILL);
    return daemon->exit_status;
}

int daemon_stop(Daemon *daemon) {
    daemon_signal(daemon, SIGTERM);
    return daemon_wait(daemon);
}
