// jansson_alone FILE
// Times jansson turning the file's array into floats, and those back into text. Prints JSON.
#include "daemon/system/clock.h"
#include "tests/bench/serving/wire.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <unistd.h>

enum { FLOAT_DIGITS = 9 };

static Bytes read_file(const char *path) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    const off_t size = lseek(file, 0, SEEK_END);
    require(size > 0, "cannot open the file");
    const Bytes text = bytes_touched((size_t)size);
    require(pread(file, text.data, text.size, 0) == size, "cannot read the file");
    close(file);
    return text;
}

static float *parse(Bytes text, size_t *count) {
    json_t *array = json_loadb(text.data, text.size, 0, NULL);
    *count = json_array_size(array);
    float *values = *count ? malloc(*count * sizeof *values) : NULL;
    require(values != NULL, "the file holds no array that fits in memory");
    for (size_t i = 0; i < *count; i++)
        values[i] = (float)json_number_value(json_array_get(array, i));
    json_decref(array);
    return values;
}

static char *print(const float *values, size_t count) {
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++) json_array_append_new(array, json_real(values[i]));
    char *text = json_dumps(array, JSON_COMPACT | JSON_REAL_PRECISION(FLOAT_DIGITS));
    require(text != NULL, "out of memory");
    json_decref(array);
    return text;
}

int main(int argc, char **argv) {
    require(argc == 2, "usage: jansson_alone FILE");
    const Bytes text = read_file(argv[1]);
    size_t count = 0;
    const Nanoseconds start = clock_now();
    float *values = parse(text, &count);
    const Nanoseconds parsed = clock_now();
    char *printed = print(values, count);
    printf("{\"in\":%g,\"out\":%g}\n", (double)(parsed - start) / SECOND,
           (double)(clock_now() - parsed) / SECOND);
    free(printed);
    free(values);
    free(text.data);
    return EXIT_SUCCESS;
}
