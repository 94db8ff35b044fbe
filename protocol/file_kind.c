#include "protocol/file_kind.h"

#include "protocol/util.h"

#include <stdbool.h>
#include <string.h>

enum { TEXT_SAMPLE_BYTES = 8 };

static const struct {
    size_t offset;
    const char *mark;
    const char *kind;
} signatures[] = {
    {0, "PK\3\4", "a zip archive, as torch.save and .npz files are"},
    {0, "\x93NUMPY", "a .npy file"},
    {0, "GGUF", "a GGUF file"},
    {0, "version ", "a Git LFS pointer"},
    {0, "\x1F\x8B\x08", "a gzip archive"},
    {0, "\x89HDF", "an HDF5 file, as Keras saves"},
    {4, "TFL3", "a TensorFlow Lite file"},
    {4, "ORTM", "ONNX Runtime's own .ort format"},
};

static bool is_text(const char *bytes, size_t size) {
    for (size_t i = 0; i < min_size(size, TEXT_SAMPLE_BYTES); i++)
        if ((unsigned char)bytes[i] < ' ' && (bytes[i] == '\0' || !strchr("\t\n\r", bytes[i])))
            return false;
    return size > 0;
}

static bool begins_with_tag(const char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (bytes[i] > ' ' && bytes[i] < 0x7F) return bytes[i] == '<';
    return false;
}

const char *likely_file_kind(const char *bytes, size_t size) {
    for (size_t i = 0; i < COUNT_OF(signatures); i++) {
        const size_t length = strlen(signatures[i].mark);
        if (size >= signatures[i].offset + length &&
            memcmp(bytes + signatures[i].offset, signatures[i].mark, length) == 0)
            return signatures[i].kind;
    }
    if (size >= 9 && memcmp(bytes + 4, "\0\0\0\0{", 5) == 0) return "a safetensors file";
    if (size >= 2 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5) return "a Python pickle";
    if (!is_text(bytes, size)) return NULL;
    return begins_with_tag(bytes, min_size(size, TEXT_SAMPLE_BYTES))
               ? "text in HTML or XML, such as a server's error page"
               : "text, such as JSON or CSV";
}
