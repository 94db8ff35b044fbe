// Each fuzz_*.c is a libFuzzer program that defines fuzz(). Its seeds are the lines of its .txt, or
// the files of its .seeds folder.
#pragma once

#include "protocol/shape.h"
#include "protocol/sink.h"

#include <stdlib.h>

// A NUL follows the text, as the parsers expect, and nothing follows that.
void fuzz(char *text, size_t size);

// A copy with a NUL after it, so that reading further is caught.
char *head_of(const char *text, size_t size);

// Reads every byte, and adds their number to `*count`.
Sink counting_sink(size_t *count);

// Says what failed on standard output, since the daemon's log on standard error is dropped.
#define require(holds) ((holds) ? (void)0 : give_up(#holds))
_Noreturn void give_up(const char *wanted);
