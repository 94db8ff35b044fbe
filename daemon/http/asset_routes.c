// Files that are built into the binary: the status page, and the API's description.
#include "daemon/http/routes.h"

// The page loads nothing from elsewhere, and runs no script but its own.
#define PAGE_POLICY "default-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'"

#define ASSET(name, path, type)                                                                    \
    __asm__(".pushsection .rodata\n" #name "_text: .incbin \"" path "\"\n.byte 0\n.popsection");   \
    extern const char name##_text[] __attribute__((visibility("hidden")));                         \
    Status get_##name(Exchange *exchange) {                                                        \
        return send_asset(exchange, name##_text, type);                                            \
    }

static Status send_asset(Exchange *exchange, const char *text, const char *type) {
    exchange->reply.content_type = type;
    reply_add_header(&exchange->reply, "Content-Security-Policy", PAGE_POLICY);
    reply_add_header(&exchange->reply, "X-Content-Type-Options", "nosniff");
    text_append_string(reply_text(exchange), text);
    return STATUS_OK;
}

// NOLINTBEGIN(portability-no-assembler): C11 has no other way to embed a file
ASSET(page, "daemon/page/index.html", "text/html; charset=utf-8")
ASSET(page_script, "daemon/page/page.js", "text/javascript; charset=utf-8")
ASSET(page_style, "daemon/page/page.css", "text/css; charset=utf-8")
ASSET(openapi, "protocol/openapi.json", CONTENT_JSON)
// NOLINTEND(portability-no-assembler)
