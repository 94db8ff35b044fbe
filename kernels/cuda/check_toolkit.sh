#!/usr/bin/env bash
# kernels/cuda/check_toolkit.sh NVCC ARCHITECTURE...
# Says in one sentence why that nvcc cannot build for those GPUs, before it fails at length.
set -euo pipefail

nvcc=$1
shift
refuse() {
    echo "$1" >&2
    exit 1
}
without_gpu='or use the CPU: make run CUDA=no OPTIONS="--device cpu"'

release=$("$nvcc" --version 2>/dev/null | sed -n 's/.*release \([0-9.]*\).*/\1/p') || true
[[ $release ]] || refuse "nvcc cannot be run: install the CUDA toolkit, 12.0 or later, $without_gpu"
((${release%%.*} >= 12)) ||
    refuse "$nvcc is CUDA $release, and tensord needs 12.0 or later: install NVIDIA's toolkit, $without_gpu"

known=$("$nvcc" --list-gpu-arch | sed 's/compute_//' | sort -n)
for arch; do
    number=${arch%[af]}
    [[ $number =~ ^[1-9][0-9]+$ ]] || refuse "CUDA_ARCH lists numbers such as 90, and not \"$arch\""
    ((number >= 75)) ||
        refuse "A GPU of compute capability ${number%?}.${number: -1} is too old: tensord needs 7.5 (a T4 or an RTX 20) or later, $without_gpu"
    grep -qx "$number" <<<"$known" ||
        refuse "CUDA $release cannot build for sm_$arch: install a newer toolkit, or set CUDA_ARCH to an earlier generation, which the driver compiles on first use"
done
