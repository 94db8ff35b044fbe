// Writes each change to a file or a directory, and each sync, to a trace. From that, a test works
// out what a power cut at any moment could have left. A line is one of
//
//     create INODE NAME        write INODE OFFSET COUNT, and then the bytes
//     rename FROM TO           truncate INODE SIZE
//     remove NAME              sync INODE
#include "tests/faults/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int trace = -1;

void trace_open(void) {
    const char *path = getenv("TENSORD_TEST_TRACE");
    if (path) trace = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
}

void trace_begin(void) {
    if (trace >= 0) pthread_mutex_lock(&mutex);
}

void trace_end(bool has_succeeded, Bytes data, const char *format, ...) {
    if (trace < 0) return;
    const int error = errno;
    if (has_succeeded) {
        va_list arguments;
        va_start(arguments, format);
        vdprintf(trace, format, arguments);
        va_end(arguments);
        if (write(trace, data.start, data.count) != (ssize_t)data.count) abort();
    }
    pthread_mutex_unlock(&mutex);
    errno = error;
}

unsigned long trace_inode(int file) {
    struct stat facts = {0};
    if (trace >= 0 && file >= 0) fstat(file, &facts);
    return facts.st_ino;
}
