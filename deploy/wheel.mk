# make wheel                 dist/ gets tensord-server, for every generation of GPU, and the client
# make wheel CUDA_ARCH=90    for one generation, which is much quicker

DIST ?= dist
# Apart from the usual build, which other GPUs would make stale.
WHEEL_BUILD ?= $(BUILD)/wheel
WHEEL_TOOLS = $(abspath $(VENVS))/wheel/bin
TOOLKIT_MAJOR = $(shell $(NVCC) --version | sed -n 's/.*release \([0-9]*\).*/\1/p')

.PHONY: wheel server-wheel
wheel:
	@$(INSTALL_DEPENDENCIES) build python
	+@$(SUBMAKE) $(VENVS)/wheel/installed
	@rm -f $(DIST)/tensord-*.whl $(DIST)/tensord_server-*.whl
	+@PATH="$(WHEEL_TOOLS):$$PATH" $(SUBMAKE) server-wheel BUILD=$(WHEEL_BUILD) \
	    CUDA_ARCH="$(if $(filter file undefined,$(origin CUDA_ARCH)),all,$(CUDA_ARCH))"
	$(Q)$(WHEEL_TOOLS)/pip wheel --quiet --no-deps --wheel-dir $(DIST) ./clients/python
	@du -h $(DIST)/*.whl

# It takes the tools of deploy/requirements/wheel.txt from the PATH.
server-wheel: $(BUILD)/bin/tensord $(TENSORCTL)
	$(Q)deploy/wheel/package $(BUILD) $(VERSION) "$(DIST)" $(if $(filter yes,$(CUDA)),$(TOOLKIT_MAJOR))
