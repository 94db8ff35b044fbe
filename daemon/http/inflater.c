#include "daemon/http/inflater.h"

#include <stdbool.h>
#include <stdlib.h>
#include <strings.h>

#define ZLIB_CONST
#include <zlib.h>

enum { EITHER_WRAPPER = 32 };

struct Inflater {
    z_stream stream;
    bool has_ended;
    unsigned char output[64 << 10];
};

Status inflater_open(const char *content_encoding, Inflater **inflater) {
    if (!content_encoding || strcasecmp(content_encoding, "identity") == 0) return STATUS_OK;
    if (strcasecmp(content_encoding, "gzip") != 0 && strcasecmp(content_encoding, "deflate") != 0)
        return fail(STATUS_UNKNOWN_ENCODING,
                    "unknown Content-Encoding \"%.64s\"; known: gzip, deflate, identity",
                    content_encoding);
    *inflater = calloc(1, sizeof **inflater);
    if (*inflater && inflateInit2(&(*inflater)->stream, MAX_WBITS + EITHER_WRAPPER) == Z_OK)
        return STATUS_OK;
    return fail_out_of_host_memory();
}

Status inflater_write(Inflater *inflater, const char *bytes, size_t count, Sink sink) {
    z_stream *stream = &inflater->stream;
    stream->next_in = (const unsigned char *)bytes;
    stream->avail_in = (unsigned)count;
    do {
        if (inflater->has_ended) inflateReset(stream); // gzip files can be concatenated
        stream->next_out = inflater->output;
        stream->avail_out = sizeof inflater->output;
        const int result = inflate(stream, Z_NO_FLUSH);
        if (result == Z_MEM_ERROR) return fail_out_of_host_memory();
        if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
            return fail(STATUS_BAD_DATA, "the body is not what its Content-Encoding says: %s",
                        stream->msg ? stream->msg : "it needs a dictionary");
        inflater->has_ended = result == Z_STREAM_END;
        TRY(sink.write(sink.context, inflater->output,
                       sizeof inflater->output - stream->avail_out));
    } while (stream->avail_in > 0 || (stream->avail_out == 0 && !inflater->has_ended));
    return STATUS_OK;
}

Status inflater_finish(const Inflater *inflater) {
    if (inflater->has_ended || inflater->stream.total_in == 0) return STATUS_OK;
    return fail(STATUS_BAD_DATA, "the compressed body is cut short");
}

void inflater_close(Inflater *inflater) {
    if (inflater) inflateEnd(&inflater->stream);
    free(inflater);
}
