#include "tests/unit/vector_file.h"

#include <stdio.h>
#include <string.h>

char *read_vector_file(const char *op) {
    char path[4096];
    snprintf(path, sizeof path, "%s/reference/vectors/%s.txt", test_data_folder(), op);
    FILE *file = fopen(path, "re");
    if (!file) return NULL;
    char *text = NULL;
    size_t capacity = 0;
    const ssize_t size = getdelim(&text, &capacity, '\0', file);
    fclose(file);
    assert_true(size > 0);
    return text;
}

static char *next_word(char **line) {
    if (!*line) fail_test("a line of a vector file ends too soon");
    return strsep(line, " ");
}

static Wanted parse_element(const char *word) {
    if (strcmp(word, "?") == 0) return (Wanted){0, NAN};
    char *end = NULL;
    const double value = strtod(word, &end);
    const double scale = *end == '~' ? strtod(end + 1, &end) : fabs(value);
    assert_int_equal(*end, '\0');
    return (Wanted){value, isnan(scale) ? 0 : scale};
}

static Vector *parse_vector(char *line, Vectors *vectors, bool is_typed) {
    assert_true(vectors->count < MAX_VECTORS);
    Vector *vector = &vectors->at[vectors->count++];
    vector->name = next_word(&line);
    const char *datatype = is_typed ? next_word(&line) : "FLOAT";
    if (strcmp(datatype, "FLOAT") != 0) expect_ok(datatype_parse(datatype, &vector->datatype));
    char *dims = next_word(&line) + 1;
    expect_ok(shape_parse(strsep(&dims, "]"), &vector->shape));
    const size_t count = shape_count(&vector->shape);
    vector->elements = calloc(count + 1, sizeof *vector->elements);
    if (!vector->elements) abort();
    for (size_t i = 0; i < count; i++) vector->elements[i] = parse_element(next_word(&line));
    assert_null(line);
    return vector;
}

// An input has only the digits that tell it from other FP32 values, if the case runs in that type.
static void parse_input(char *line, VectorCase *vector_case) {
    const Vector *input = parse_vector(line, &vector_case->inputs, true);
    for (size_t i = 0; vector_case->has_type[DATATYPE_FP32] && i < shape_count(&input->shape); i++)
        input->elements[i].value = (float)input->elements[i].value;
}

static void parse_types(char *line, VectorCase *vector_case) {
    while (line) {
        Datatype datatype = DATATYPE_NONE;
        expect_ok(datatype_parse(next_word(&line), &datatype));
        vector_case->has_type[datatype] = true;
    }
}

static void parse_parameter(char *line, VectorCase *vector_case) {
    const size_t index = vector_case->parameter_count++;
    assert_true(index < MAX_PARAMETERS);
    vector_case->parameters[index].name = next_word(&line);
    vector_case->parameters[index].value = next_word(&line);
}

static void parse_line(char *line, VectorCase *vector_case) {
    const char *keyword = next_word(&line);
    if (strcmp(keyword, "case") == 0)
        vector_case->title = line;
    else if (strcmp(keyword, "types") == 0)
        parse_types(line, vector_case);
    else if (strcmp(keyword, "tiles") == 0)
        vector_case->tiles = true;
    else if (strcmp(keyword, "parameter") == 0)
        parse_parameter(line, vector_case);
    else if (strcmp(keyword, "input") == 0)
        parse_input(line, vector_case);
    else if (strcmp(keyword, "expect") == 0)
        parse_vector(line, &vector_case->expected, false);
    else
        fail_test("a vector file has the unknown keyword \"%s\"", keyword);
}

bool next_vector_case(char **text, VectorCase *vector_case) {
    *vector_case = (VectorCase){0};
    for (char *line = strsep(text, "\n"); line && *line; line = strsep(text, "\n"))
        parse_line(line, vector_case);
    return vector_case->title != NULL;
}

void free_vector_case(VectorCase *vector_case) {
    for (size_t i = 0; i < MAX_VECTORS; i++) {
        free(vector_case->inputs.at[i].elements);
        free(vector_case->expected.at[i].elements);
    }
}

const Vector *find_vector(const Vectors *vectors, const char *name) {
    for (size_t i = 0; name && i < vectors->count; i++)
        if (strcmp(vectors->at[i].name, name) == 0) return &vectors->at[i];
    return NULL;
}
