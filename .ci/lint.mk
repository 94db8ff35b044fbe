# make lint         checks the format of all code and the direction of includes, and runs
#                   clang-tidy, ruff, mypy and shellcheck
# make format       rewrites the code in its format
# make tidy/FILE    runs clang-tidy on one file

LINTERS ?= $(VENVS)/lint/bin
LINTERS_INSTALLED := $(if $(filter $(VENVS)/%,$(LINTERS)),$(VENVS)/lint/installed)

source_files = $(shell find . -type f -regextype egrep \
    -regex '\./(protocol|kernels|daemon|clients|tests)/.*\.($1)' -printf '%P\n')
FORMATTED = $(call source_files,c|h|cc|cu|cuh)
SCRIPTS = $(shell grep -rlx '.!/usr/bin/env bash' .ci clients deploy kernels/cuda/check_toolkit.sh tests)
TIDIED := $(addprefix tidy/,$(call source_files,c|cc$(if $(filter yes,$(CUDA)),|cu)))

# Code that is compiled for each pass is checked in one of them. An op's file has its row too.
tidy_pass = $(call pass_defines,$1,32) $(FORMULA_FLAGS)
tidy = $(LINTERS)/clang-tidy --quiet $< -- $(INCLUDES) -Iclients/c -Wall -Wextra -Wshadow \
    -Wno-missing-field-initializers -fno-caret-diagnostics $(ANALYZER_BUDGET) $1
# A quarter of the default, which the analyzer uses up on every loop over text.
ANALYZER_BUDGET := -Xclang -analyzer-config -Xclang max-nodes=56000
TIDY_C := -std=c11 -fopenmp-simd
TIDY_CUDA = -x cuda -std=c++17 --cuda-host-only --cuda-path=$(CUDA_HOME) -nocudalib \
    -isystem $(CUDA_HOME)/include/cccl -Wno-unknown-cuda-version

$(TIDIED): $(LINTERS_INSTALLED) $(BUILD)/generated/op_list.h
tidy/kernels/jit/nvrtc.c: $(BUILD)/generated/jit_headers.h

$(filter %.c,$(TIDIED)): tidy/%: %
	$(Q)$(if $(filter kernels/cpu/loops/%,$<),,$(call tidy,$(TIDY_C) $(FORMULA_FLAGS)))
	$(Q)$(if $(filter $<,$(CPU_PASS_SOURCES)),$(call tidy,$(TIDY_C) $(call tidy_pass,portable)))

$(filter %.cc,$(TIDIED)): tidy/%: %
	$(Q)$(call tidy,-std=c++17)

$(filter %.cu,$(TIDIED)): tidy/%: %
	$(Q)$(call tidy,$(TIDY_CUDA) $(if $(filter kernels/cuda/loops/%,$<),$(call tidy_pass,cuda)))

.PHONY: lint check-style format $(TIDIED)
lint: check-style $(TIDIED)

check-style: $(LINTERS_INSTALLED)
	$(Q)$(LINTERS)/clang-format --dry-run --Werror $(FORMATTED)
	$(Q)$(LINTERS)/ruff format --quiet --diff
	$(Q)$(LINTERS)/ruff check --quiet
	$(Q)$(LINTERS)/mypy --no-error-summary
	$(Q)$(LINTERS)/shellcheck $(SCRIPTS)
	$(Q).ci/check-layers
	$(Q)! grep -rPzl --include='*.cu*' '__global__[^{]*+\{(?!\s*await_earlier_kernels)' kernels || \
	    { echo ": a kernel must begin with await_earlier_kernels()"; false; }

format: $(LINTERS_INSTALLED)
	$(Q)$(LINTERS)/clang-format -i $(FORMATTED)
	$(Q)$(LINTERS)/ruff format --quiet
