#include "daemon/system/state_path.h"

#include "protocol/text.h"

#include <errno.h>
#include <libgen.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// NOLINTBEGIN(concurrency-mt-unsafe): there are no threads yet
static void append_home(Text *path, const char *variable, const char *in_home) {
    const char *named = getenv(variable);
    const char *home = getenv("HOME");
    const struct passwd *user = home && *home ? NULL : getpwuid(getuid());
    // The specification has a relative one ignored.
    if (named && *named == '/')
        text_append_string(path, named);
    else if (user || (home && *home))
        text_printf(path, "%s/%s", user ? user->pw_dir : home, in_home);
}
// NOLINTEND(concurrency-mt-unsafe)

static void append_escaped(Text *path, const char *name) {
    for (; *name; name++)
        if (*name == '/' || *name == '%')
            text_printf(path, "%%%02X", (unsigned)*name);
        else
            text_append(path, name, 1);
}

Status default_state_path(const char *address, char path[static PATH_MAX]) {
    static const char unix_scheme[] = "unix:";
    Text text = {0};
    append_home(&text, "XDG_STATE_HOME", ".local/state");
    const bool has_home = text.size > 0;
    text_append_string(&text, "/tensord/");
    // A relative path is another socket in each folder.
    char folder[PATH_MAX];
    if (starts_with(address, unix_scheme) && address[strlen(unix_scheme)] != '/' &&
        getcwd(folder, sizeof folder)) {
        text_append_string(&text, unix_scheme);
        append_escaped(&text, folder);
        append_escaped(&text, "/");
        address += strlen(unix_scheme);
    }
    append_escaped(&text, address);
    const bool fits = !text.failed && snprintf(path, PATH_MAX, "%s", text.data) < PATH_MAX;
    text_free(&text);
    if (has_home && fits) return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER,
                "there is no home folder to keep state in; give --state-dir, or --ephemeral");
}

const char *default_cache_path(char path[static PATH_MAX]) {
    Text home = {0};
    append_home(&home, "XDG_CACHE_HOME", ".cache");
    const bool fits = home.size > 0 && snprintf(path, PATH_MAX, "%s/tensord", home.data) < PATH_MAX;
    text_free(&home);
    return fits ? path : NULL;
}

const char *nearest_existing(const char *path, char copy[static PATH_MAX]) {
    snprintf(copy, PATH_MAX, "%s", path);
    const char *nearest = copy;
    while (access(nearest, F_OK) != 0 && errno == ENOENT && nearest == copy)
        nearest = dirname(copy); // NOLINT(concurrency-mt-unsafe): glibc's is safe
    return nearest;
}

bool path_lies_in(const char *path, const char *folder) {
    char copy[PATH_MAX];
    char inner[PATH_MAX];
    char outer[PATH_MAX];
    if (!realpath(nearest_existing(path, copy), inner) || !realpath(folder, outer)) return false;
    const size_t length = strlen(outer);
    return strncmp(inner, outer, length) == 0 && (inner[length] == '/' || inner[length] == '\0');
}
