// The short texts: shapes, sizes, names, paths and base64.
#include "daemon/http/target.h"
#include "daemon/system/options.h"
#include "protocol/base64.h"
#include "protocol/name.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

void fuzz(char *text, size_t size) {
    Shape shape;
    (void)shape_parse(text, &shape);
    size_t bytes = 0;
    (void)size_parse(text, &bytes);
    (void)name_check(text);
    char decoded[64];
    (void)base64_decode(text, decoded, sizeof decoded);
    Path path;
    if (path_parse(&path, text) == STATUS_OK)
        for (size_t i = 0; i < path.count; i++) require(strlen(path.segments[i]) <= size);
}
