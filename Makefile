# make              builds into build/ and installs nothing
# make run          installs what is missing, builds and serves
# make test         installs what is missing, and runs the tests
# make wheel        installs what is missing, and builds the wheels in dist/
#
# CUDA=no           leaves the GPU back end out; the default where there is no nvcc
# CUDA_ARCH="80 90" the GPUs to build for, from 75 up, or all; by default this machine's, or 90
# SANITIZE=address,undefined or thread, with a BUILD folder of its own

VERSION := 0.1.0
BUILD ?= build

NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
CUDA ?= $(if $(NVCC),yes,no)

MAKEFLAGS += --no-builtin-rules
ifeq ($(filter -j%,$(MAKEFLAGS))$(MAKELEVEL),0)
MAKEFLAGS += -j$(shell nproc)
endif
.DELETE_ON_ERROR:
.SECONDARY:
.DEFAULT_GOAL := all

CFLAGS ?= -O2 -g
# A newer compiler's new warning must not stop a user.
export WERROR ?= $(if $(filter run test demo deb install wheel server-wheel,$(MAKECMDGOALS)),,-Werror)
WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Wno-missing-field-initializers $(WERROR)
SANITIZER_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
    -fno-omit-frame-pointer)
INCLUDES := -I. -I$(BUILD)/generated -D_GNU_SOURCE -DTENSORD_VERSION='"$(VERSION)"'
COMMON_FLAGS = $(INCLUDES) -pthread -fPIC -fno-semantic-interposition -fopenmp-simd $(WARNINGS) \
    $(SANITIZER_FLAGS) $(CPPFLAGS) $(CFLAGS) $(FILE_FLAGS) -MMD -MP

# `make V=1` prints whole commands.
announce = @mkdir -p $(@D)$(if $(V),,; printf '  %-5s %s\n' $1 $(@:$(BUILD)/%=%))
Q := $(if $(V),,@)

objects = $(patsubst %,$(BUILD)/obj/%.o,$(basename $1))

define compile_c
$(call announce,CC)
$(Q)$(CC) -std=c11 $(COMMON_FLAGS) $1 -c $< -o $@
endef

define archive
$(call announce,AR)
$(Q)rm -f $@ && $(AR) qcs $@ $(filter %.o,$^)
endef

# Links the prerequisites with the given libraries. A bundle's libraries lie in ../lib.
define link
$(call announce,LD)
$(Q)$(CC) -pthread $(SANITIZER_FLAGS) $(LDFLAGS) -Wl,--as-needed,--disable-new-dtags,--build-id \
    -Wl,-rpath,'$$ORIGIN/../lib' $(filter %.o,$^) $(filter %.a,$^) $1 -lstdc++ -lm -o $@
endef

# Holds the text, and is touched only when that changes, so that what depends on it is rebuilt.
define remember
@mkdir -p $(@D); printf '%s\n' $1 | cmp -s - $@ || printf '%s\n' $1 >$@
endef

$(BUILD)/obj/%.o: %.c
	$(compile_c)

$(BUILD)/obj/%.o: %.cc
	$(call announce,CXX)
	$(Q)$(CXX) -std=c++17 -fno-exceptions $(COMMON_FLAGS) -c $< -o $@

PROTOCOL := $(BUILD)/lib/libprotocol.a
PROTOCOL_LIBS := -ljansson
ONNX_SCHEMA := $(BUILD)/generated/protocol/onnx_schema.pb-c
$(PROTOCOL): $(call objects,$(wildcard protocol/*.c protocol/*.cc) $(ONNX_SCHEMA).c)
	$(archive)

$(BUILD)/generated/%.pb-c.c $(BUILD)/generated/%.pb-c.h: %.proto
	$(call announce,GEN)
	$(Q)protoc-c --c_out=$(BUILD)/generated $<

ONNX_SOURCES := $(wildcard protocol/onnx*.c)
$(call objects,$(ONNX_SOURCES)) $(ONNX_SOURCES:%=$(BUILD)/obj/fuzz/%.o) \
    $(ONNX_SOURCES:%=tidy/%): $(ONNX_SCHEMA).h

include kernels/kernels.mk

# All of the daemon but main(), so that unit tests can link it.
DAEMON := $(BUILD)/lib/libdaemon.a
DAEMON_LIBS = -lmicrohttpd -lgnutls -lprotobuf-c -lxxhash -lz $(KERNEL_LIBS) $(PROTOCOL_LIBS)
$(DAEMON): $(call objects,$(filter-out daemon/main.c,$(wildcard daemon/*.c daemon/*/*.c)))
	$(archive)

$(call objects,daemon/http/asset_routes.c): protocol/openapi.json $(wildcard daemon/page/*)

$(BUILD)/bin/tensord: $(call objects,daemon/main.c) $(DAEMON) $(KERNELS) $(PROTOCOL)
	$(call link,$(DAEMON_LIBS))

.PHONY: all clean FORCE
all: $(BUILD)/bin/tensord
ifeq ($(CUDA),no)
	@echo "tensord is built for the CPU only$(if $(NVCC),,: nvcc was not found)."
endif

clean:
	rm -rf $(BUILD)

include tests/tests.mk $(wildcard clients/*.mk tests/*/*.mk deploy/*.mk)
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
