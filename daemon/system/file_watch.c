#include "daemon/system/file_watch.h"

#include <sys/stat.h>
#include <xxhash.h>

// 0 if it is missing, or a pipe, which cannot be read twice.
static uint64_t stamp_of(const char *path) {
    struct stat file;
    if (!path || stat(path, &file) != 0 || !S_ISREG(file.st_mode)) return 0;
    const uint64_t facts[] = {file.st_dev, file.st_ino, (uint64_t)file.st_size,
                              (uint64_t)file.st_ctim.tv_sec, (uint64_t)file.st_ctim.tv_nsec};
    return XXH3_64bits(facts, sizeof facts);
}

FileWatch file_watch(const char *path) {
    const uint64_t stamp = stamp_of(path);
    return (FileWatch){path, stamp, stamp};
}

bool file_has_changed(FileWatch *watch) {
    const uint64_t former = watch->seen;
    watch->seen = stamp_of(watch->path);
    return watch->seen == former && watch->seen != watch->read;
}
