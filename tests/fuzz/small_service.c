#include "tests/fuzz/small_service.h"

#include "daemon/http/replayed_reply.h"
#include "daemon/http/routes.h"
#include "protocol/json_memory.h"
#include "tests/fuzz/fuzz.h"

Status small_service_prepare(Service *service, const char *state_dir) {
    static Options options;
    static Backend *backend;
    if (!backend) {
        char *words[] = {"tensord",           "--listen=127.0.0.1:0",
                         "--memory-limit=4M", "--checkpoint-interval=0",
                         "--replay-anyway",   NULL};
        require(options_parse(&options, COUNT_OF(words) - 1, words) == STATUS_OK);
        require(cpu_backend_open(&(CpuOptions){.threads = 1}, &backend) == STATUS_OK);
        json_watch_memory();
    }
    options.state_dir = state_dir;
    return service_open(service, &options, backend, route_count());
}

Status small_service_open(Service *service, const char *state_dir) {
    TRY(small_service_prepare(service, state_dir));
    return service_restore(service, replayed_reply_pack);
}
