# The targets that install what they need, and the bundle. Each builds in a second make, which
# starts once the compiler and the headers are there.

INSTALL_DEPENDENCIES := deploy/install-dependencies
SUBMAKE = $(MAKE) --no-print-directory
PYTHON ?= python3
STATE_DIR ?= state
VENVS ?= $(BUILD)/venv

# $(VENVS)/NAME is a virtual environment with deploy/requirements/NAME.txt in it.
$(VENVS)/%/installed: deploy/requirements/%.txt
	@$(INSTALL_DEPENDENCIES) python
	$(call announce,PIP)
	$(Q)$(PYTHON) -m venv --clear $(@D)
	$(Q)$(@D)/bin/pip install --quiet --no-compile -r $<
	$(Q)$(if $(filter interop triton,$*),deploy/install-perf-analyzer $(@D))
	@touch $@

.PHONY: run test test-interop demo bundle

# make run OPTIONS="--device cpu"
run:
	@$(INSTALL_DEPENDENCIES) build
	+@$(SUBMAKE) all
	@TENSORD_STATE_DIR=$(STATE_DIR) exec $(BUILD)/bin/tensord $(OPTIONS)

test:
	@$(INSTALL_DEPENDENCIES) build test
	+@$(SUBMAKE) check

test-interop:
	@$(INSTALL_DEPENDENCIES) build test deb python interop
	+@$(SUBMAKE) all $(BUILD)/bin/tensord-faulty $(VENVS)/interop/installed
	@BUILD=$(BUILD) PYTHON=$(VENVS)/interop/bin/python tests/run -t 600 $(or $(TESTS),interop)

demo:
	@$(INSTALL_DEPENDENCIES) build python
	+@$(SUBMAKE) all $(VENVS)/demo/installed
	@TENSORD_TEST_DAEMON=$(BUILD)/bin/tensord \
	    TENSORD_TEST_DEVICE=$${TENSORD_DEVICE:-auto} \
	    $(PYTHON) tests/interop/harness.py $(VENVS)/demo/bin/python clients/examples/svm.py

bundle: $(BUILD)/bin/tensord $(TENSORCTL) $(UNIT_TESTS) $(filter-out %/test_faults,$(API_TESTS)) \
    $(BENCH_PROGRAMS) | baseline
	@BASELINE=$(BASELINE_TREE) deploy/bundle $(BUILD) $^

include .ci/lint.mk
