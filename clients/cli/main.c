#include "clients/cli/command.h"
#include "clients/cli/progress.h"
#include "protocol/element.h"

#include <stdio.h>
#include <string.h>

enum { EXIT_REFUSED = 1, EXIT_USAGE = 2, EXIT_NO_REPLY = 3, EXIT_RESTARTED = 4 };

typedef struct {
    const char *name;
    const char *argument; // NULL: a flag
    size_t field;
    bool is_common;
    const char *meaning;
} Option;

#define FIELD(name) offsetof(Invocation, name)

static const Option options[] = {
    {"--output", "FILE", FIELD(output), false, "or -o: write there; - is standard output"},
    {"--format", "FORMAT", FIELD(format), false,
     "npy, safetensors, json or raw, where the file's name does not say"},
    {"--datatype", "TYPE", FIELD(datatype), false,
     "of JSON or raw data (default: FP32), or BF16 for such a .npy"},
    {"--shape", "2,3", FIELD(shape), false, "of JSON or raw data"},
    {"--prefix", "TEXT", FIELD(prefix), false, "of the tensors' names"},
    {"--ttl", "SECONDS", FIELD(ttl), false, "delete it once it has been unused for that long"},
    {"--if-absent", NULL, FIELD(if_absent), false, "fail if the name is taken"},
    {"--precision", "KIND", FIELD(precision), false,
     "of products and activations: fp32 (the default), tf32, fp16 or bf16"},
    {"--no-batching", NULL, FIELD(no_batching), false, "never join its calls"},
    {"--keep", "COUNT", FIELD(keep), false, "so many versions (default: 3)"},
    {"--url", "URL", FIELD(url), true,
     "http://, https:// or unix:PATH (default: $TENSORD_URL, or 127.0.0.1:8000)"},
    {"--ca-file", "FILE", FIELD(ca_file), true,
     "whom to trust for TLS (default: $TENSORD_CA_FILE)"},
    {"--timeout", "SECONDS", FIELD(timeout), true, "of silence before giving up (default: 300)"},
    {"--durability", "KIND", FIELD(durability), true,
     "sync or deferred (default: $TENSORD_DURABILITY, or the daemon's)"},
    {"--json", NULL, FIELD(json), true, "print JSON, for scripts"},
    {"--help", NULL, FIELD(help), true, "describe a command"},
    {"--version", NULL, FIELD(version), true, "print the version"},
};

static const char **field_of(Invocation *invocation, const Option *option) {
    return (const char **)((char *)invocation + option->field);
}

static bool takes(const Command *command, const Option *option) {
    return option->is_common ||
           (command && command->options && strstr(command->options, option->name));
}

static Status find_option(const char *word, const Option **option) {
    if (strcmp(word, "-o") == 0) word = "--output";
    if (strcmp(word, "-h") == 0) word = "--help";
    const size_t length = strcspn(word, "=");
    for (*option = options; *option < options + COUNT_OF(options); ++*option)
        if (strlen((*option)->name) == length && strncmp((*option)->name, word, length) == 0)
            return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "unknown option \"%s\"; --help lists the options", word);
}

// A common option may be repeated, to override what an alias gives.
static Status set_option(Invocation *invocation, const Option *option, const char *value) {
    if (!option->is_common && option->argument && *field_of(invocation, option))
        return fail(STATUS_BAD_PARAMETER, "%s is given twice", option->name);
    *field_of(invocation, option) = value;
    return STATUS_OK;
}

// Options may stand anywhere before "--". The other words are moved to the front.
static Status read_arguments(Invocation *invocation, char **words) {
    invocation->words = words;
    for (bool has_options = true; *words; words++) {
        const char *word = *words;
        const Option *option = NULL;
        if (has_options && strcmp(word, "--") == 0) {
            has_options = false;
        } else if (!has_options || word[0] != '-' || word[1] == '\0') {
            invocation->words[invocation->word_count++] = *words;
        } else {
            TRY(find_option(word, &option));
            const char *value = strchr(word, '=') ? strchr(word, '=') + 1 : NULL;
            if (value && !option->argument)
                return fail(STATUS_BAD_PARAMETER, "%s takes no value", option->name);
            if (!value) value = option->argument ? *++words : word;
            if (!value)
                return fail(STATUS_BAD_PARAMETER, "%s needs a value: %s", word, option->argument);
            TRY(set_option(invocation, option, value));
        }
    }
    return STATUS_OK;
}

static bool starts_with_word(const char *name, const char *word) {
    return strcspn(name, " ") == strlen(word) && starts_with(name, word);
}

// Takes its name off the words.
static const Command *take_command(Invocation *invocation) {
    char **words = invocation->words;
    for (const Command *command = commands; invocation->word_count > 0 && command->name;
         command++) {
        const char *space = strchr(command->name, ' ');
        const size_t length = space ? 2 : 1;
        if (invocation->word_count < length || !starts_with_word(command->name, words[0]) ||
            (space && strcmp(space + 1, words[1]) != 0))
            continue;
        invocation->words += length;
        invocation->word_count -= length;
        return command;
    }
    return NULL;
}

static void print_entry(FILE *file, int width, const char *name, const char *arguments,
                        const char *meaning) {
    fprintf(file, "  %s %-*s  %s\n", name, width - (int)strlen(name), arguments ? arguments : "",
            meaning);
}

static void print_help(FILE *file, const Command *command) {
    if (command) {
        fprintf(file, "Usage: tensorctl %s %s\n  %s\n\n%s%s", command->name, command->arguments,
                command->summary, command->details ? command->details : "",
                command->details ? "\n" : "");
    } else {
        fputs("Usage: tensorctl COMMAND [OPTION]...\nThe command line of tensord.\n\nCommands:\n",
              file);
        for (const Command *each = commands; each->name; each++)
            print_entry(file, 37, each->name, each->arguments, each->summary);
        fputs("\n", file);
    }
    fputs("Options:\n", file);
    for (const Option *option = options; option < options + COUNT_OF(options); option++)
        if (takes(command, option))
            print_entry(file, 17, option->name, option->argument, option->meaning);
    fputs(
        "\nThe token is $TENSORD_TOKEN. Exit status: 0 done, 1 refused, 2 bad arguments or files,\n"
        "3 no reply, 4 the daemon restarted meanwhile.\n",
        file);
}

static Status check_arguments(Invocation *invocation, const Command *command) {
    if (invocation->word_count < command->least_words ||
        invocation->word_count > command->most_words)
        return fail(STATUS_BAD_PARAMETER, "usage: tensorctl %s %s", command->name,
                    command->arguments);
    for (const Option *option = options; option < options + COUNT_OF(options); option++)
        if (*field_of(invocation, option) && !takes(command, option))
            return fail(STATUS_BAD_PARAMETER, "%s takes no %s", command->name, option->name);
    return STATUS_OK;
}

static Status run(Invocation *invocation, const Command *command) {
    TensordOptions settings = {.url = invocation->url,
                               .ca_file = invocation->ca_file,
                               .progress = progress_show,
                               .durability = invocation->durability};
    TRY(check_arguments(invocation, command));
    if (invocation->timeout) {
        TRY(status_about(
            element_parse_string(invocation->timeout, DATATYPE_FP64, &settings.timeout), "option",
            "--timeout"));
        if (settings.timeout == 0) return fail(STATUS_BAD_PARAMETER, "--timeout cannot be 0");
    }
    TRY(checked(invocation, tensord_open(&invocation->client, &settings)));
    TRY(command->run(invocation));
    return fflush(stdout) == 0 && !ferror(stdout)
               ? STATUS_OK
               : fail(STATUS_STORAGE_FAILED, "cannot write to standard output");
}

static int report(const Invocation *invocation) {
    fprintf(stderr, "tensorctl: %s\n", status_message());
    switch (invocation->failure) {
    case TENSORD_REFUSED: return EXIT_REFUSED;
    case TENSORD_NO_REPLY:
    case TENSORD_BAD_REPLY: return EXIT_NO_REPLY;
    case TENSORD_EPOCH_CHANGED: return EXIT_RESTARTED;
    default: return EXIT_USAGE;
    }
}

int main(int argc, char **argv) {
    Invocation invocation = {0};
    if (argc < 1 || read_arguments(&invocation, argv + 1) != STATUS_OK) return report(&invocation);
    const Command *command = take_command(&invocation);
    if (invocation.version) return puts("tensorctl " TENSORD_VERSION) < 0;
    if (invocation.help || !command) {
        if (!invocation.help && invocation.word_count > 0)
            fprintf(stderr, "tensorctl: \"%s\" is not a whole command\n\n", invocation.words[0]);
        print_help(invocation.help ? stdout : stderr, command);
        return invocation.help ? EXIT_SUCCESS : EXIT_USAGE;
    }
    const int code = run(&invocation, command) == STATUS_OK ? EXIT_SUCCESS : report(&invocation);
    tensord_close(invocation.client);
    return code;
}
