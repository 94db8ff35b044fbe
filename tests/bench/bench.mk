# make bench
# make bench BENCHMARKS=kernels BENCH_OPTIONS="--device cpu --rows gelu"
# make bench-triton

BENCHMARKS ?= kernels serving training durability

# Python loads this beside PyTorch, to run the kernels on PyTorch's tensors.
KERNEL_BRIDGE := $(BUILD)/tests/bench/libbridge.so
$(KERNEL_BRIDGE): $(call objects,tests/bench/kernels/bridge.c) $(UNDER_TEST)
	$(call link,-shared $(UNDER_TEST) $(TEST_LIBS))

LOAD_GENERATORS := $(addprefix $(BUILD)/tests/bench/,calls transfers jansson_alone)
$(LOAD_GENERATORS): $(BUILD)/tests/bench/%: $(BUILD)/obj/tests/bench/serving/%.o \
    $(call objects,tests/bench/serving/wire.c)
	$(call link,$(TEST_LIBS))

BENCH_PROGRAMS += $(KERNEL_BRIDGE) $(LOAD_GENERATORS)

# An interpreter that has PyTorch. By default, one is set up.
BENCH_PYTHON ?= $(VENVS)/interop/bin/python

.PHONY: bench bench-programs bench-triton
.SECONDEXPANSION:
bench-programs: $(BUILD)/bin/tensord $$(BENCH_PROGRAMS) \
    $$(if $$(filter $$(VENVS)/%,$$(BENCH_PYTHON)),$$(VENVS)/interop/installed)

bench:
	@$(INSTALL_DEPENDENCIES) build test python
	+@$(SUBMAKE) bench-programs
	@status=0; for benchmark in $(BENCHMARKS); do \
	    BUILD=$(BUILD) PYTHON=$(BENCH_PYTHON) tests/bench/run $$benchmark $(BENCH_OPTIONS) || status=1; \
	done; exit $$status

# Only the server's programs are used, so the package's own requirements are left out.
$(BUILD)/triton/installed: $$(VENVS)/triton/installed
	$(Q)$(<D)/bin/pip install --quiet --no-compile --no-deps --upgrade --target $(@D) \
	    nvidia-pytriton==0.7.0
	@touch $@

bench-triton:
	@$(INSTALL_DEPENDENCIES) build python
	+@$(SUBMAKE) all $(BUILD)/triton/installed
	@BUILD=$(BUILD) PYTHON=$(VENVS)/triton/bin/python tests/bench/run triton $(BENCH_OPTIONS)
