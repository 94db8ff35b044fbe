#!/bin/sh
# Prints the given files as HEADER(name, text), for NVRTC to include. An op's file gets a namespace,
# and leaves no macro behind.
set -eu

for file in "$@"; do
    echo "HEADER(\"$file\","
    case $file in
    *.c)
        grep '^#include' "$file"
        echo "namespace op_$(basename "$file" .c) {"
        grep -v '^#include' "$file"
        echo '}'
        sed -n 's/^#define \([A-Za-z0-9_]*\).*/#undef \1/p' "$file"
        ;;
    *) cat "$file" ;;
    esac | sed '/^ *\/\//d; s/[\\"?]/\\&/g; s/.*/"&\\n"/'
    echo ')'
done
