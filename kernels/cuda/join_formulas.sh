#!/bin/sh
# Prints one CUDA source that holds the given ops' files, each with its own names and macros.
# nvcc spends longer on its own headers than on an op, so a family is compiled together.
set -eu

echo '#include "kernels/ops/formula.h"'
grep -h '^#include' "$@" | sort -u
for file in "$@"; do
    echo "namespace op_$(basename "$file" .c) {"
    echo "#include \"$file\""
    echo '}'
    sed -n 's/^#define \([A-Za-z0-9_]*\).*/#undef \1/p' "$file"
done
