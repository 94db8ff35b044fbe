# make bench
# make bench BENCHMARKS=kernels BENCH_OPTIONS="--device cpu --rows gelu"
# make bench BASELINE=4b55e19    beside that commit, or a folder in which one is built
# make bench-triton

BENCHMARKS ?= $(if $(BASELINE),serving training,kernels models serving training durability sharing)

.PHONY: baseline
ifneq ($(wildcard $(BASELINE:=/Makefile)),)
BASELINE_TREE := $(BASELINE)
else ifneq ($(BASELINE),)
BASELINE_COMMIT := $(or $(shell git rev-parse --quiet --verify --short '$(BASELINE)^{commit}'), \
    $(error BASELINE is neither a commit nor a folder with a Makefile))
BASELINE_TREE := $(BUILD)/baseline/$(BASELINE_COMMIT)

$(BASELINE_TREE)/exported:
	$(call announce,GIT)
	$(Q)git archive -o $(@D).tar $(BASELINE_COMMIT) && tar -xf $(@D).tar -C $(@D) && rm $(@D).tar
	@touch $@

baseline: $(BASELINE_TREE)/exported
	+@$(SUBMAKE) -C $(BASELINE_TREE) BUILD=build BASELINE= build/bin/tensord
endif

# Python loads this beside PyTorch, to run the kernels on PyTorch's tensors.
KERNEL_BRIDGE := $(BUILD)/tests/bench/libbridge.so
$(KERNEL_BRIDGE): $(call objects,tests/bench/kernels/bridge.c) $(UNDER_TEST)
	$(call link,-shared $(UNDER_TEST) $(TEST_LIBS))

LOAD_GENERATORS := $(addprefix $(BUILD)/tests/bench/,calls transfers jansson_alone)
$(LOAD_GENERATORS): $(BUILD)/tests/bench/%: $(BUILD)/obj/tests/bench/serving/%.o \
    $(call objects,tests/bench/serving/wire.c) $(PROTOCOL)
	$(call link,$(TEST_LIBS))

PLANNING := $(BUILD)/tests/bench/planning
$(PLANNING): $(call objects,tests/bench/durability/planning.c) $(UNDER_TEST)
	$(call link,$(UNDER_TEST) $(TEST_LIBS))

BENCH_PROGRAMS += $(KERNEL_BRIDGE) $(LOAD_GENERATORS) $(PLANNING)

# An interpreter that has PyTorch. By default, one is set up.
BENCH_PYTHON ?= $(VENVS)/interop/bin/python

.PHONY: bench bench-programs bench-triton
.SECONDEXPANSION:
bench-programs: baseline $(BUILD)/bin/tensord $$(BENCH_PROGRAMS) \
    $$(if $$(filter $$(VENVS)/%,$$(BENCH_PYTHON)),$$(VENVS)/interop/installed)

bench:
	@$(INSTALL_DEPENDENCIES) build test python
	+@$(SUBMAKE) bench-programs
	@status=0; for benchmark in $(BENCHMARKS); do \
	    BUILD=$(BUILD) PYTHON=$(BENCH_PYTHON) BASELINE=$(BASELINE_TREE) \
	        tests/bench/run $$benchmark $(BENCH_OPTIONS) || status=1; \
	done; exit $$status

# Only the server's programs are used, so the package's own requirements are left out.
$(BUILD)/triton/installed: $$(VENVS)/triton/installed
	$(Q)$(<D)/bin/pip install --quiet --no-compile --no-deps --upgrade --target $(@D) \
	    nvidia-pytriton==0.7.0
	@touch $@

bench-triton:
	@$(INSTALL_DEPENDENCIES) build python
	+@$(SUBMAKE) all $(BUILD)/triton/installed
	@BUILD=$(BUILD) BASELINE= PYTHON=$(VENVS)/triton/bin/python tests/bench/run triton $(BENCH_OPTIONS)
