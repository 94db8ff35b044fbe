# make bench BENCH_OPTIONS="--device cpu --rows gelu"

# Python loads this beside PyTorch, to run the kernels on PyTorch's tensors.
KERNEL_BRIDGE := $(BUILD)/tests/bench/libbridge.so
$(KERNEL_BRIDGE): $(call objects,tests/bench/kernels/bridge.c) $(LIBTENSORD)
	$(call link,-shared $(LIBTENSORD) $(TEST_LIBS))

BENCH_PROGRAMS += $(KERNEL_BRIDGE)

# An interpreter that has PyTorch. By default, one is set up.
BENCH_PYTHON ?= $(VENVS)/interop/bin/python

.PHONY: bench bench-programs
.SECONDEXPANSION:
bench-programs: $$(BENCH_PROGRAMS) \
    $$(if $$(filter $$(VENVS)/%,$$(BENCH_PYTHON)),$$(VENVS)/interop/installed)

bench:
	@$(INSTALL_DEPENDENCIES) build test python
	+@$(SUBMAKE) bench-programs
	@BUILD=$(BUILD) PYTHON=$(BENCH_PYTHON) tests/bench/run $(BENCH_OPTIONS)
