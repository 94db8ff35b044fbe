#include "daemon/http/prometheus.h"

#include <string.h>

void labels_add(Labels *labels, const char *key, const char *value) {
    char *at = labels->text + strlen(labels->text);
    if (at > labels->text) *at++ = ',';
    at = stpcpy(stpcpy(at, key), "=\"");
    for (const char *each = value; *each; each++) {
        if (*each == '"' || *each == '\\') *at++ = '\\';
        *at++ = *each;
    }
    stpcpy(at, "\"");
}

void print_family(Text *text, const char *name, const char *type, const char *help) {
    text_printf(text, "# HELP tensord_%s %s\n# TYPE tensord_%s %s\n", name, help, name, type);
}
