# Every file in a folder of kernels/ops/ is an op. One that has formulas is compiled for each pass
# (see kernels/pass.h), as are the CPU's loops.

OP_SOURCES := $(wildcard kernels/ops/*/*.c)
FORMULA_SOURCES := $(shell grep -l FORMULA $(OP_SOURCES))
CPU_PASS_SOURCES := $(FORMULA_SOURCES) $(wildcard kernels/cpu/loops/*.c)
PRECISIONS := 32 64

KERNEL_OBJECTS := $(call objects,$(OP_SOURCES) \
    $(filter-out kernels/no_cuda.c,$(wildcard kernels/*.c kernels/ops/*.c kernels/cpu/*.c \
        kernels/jit/*.c)))

pass_objects = $(patsubst %.c,$(BUILD)/obj/$1_$2/%.o,$3)
pass_defines = -DPASS_TARGET=$1 -DREAL_BITS=$2

# A formula takes all its family's arguments, whether it needs them or not.
FORMULA_FLAGS := -Wno-unused-parameter
VECTOR_FLAGS := -O3 -fno-math-errno -fno-trapping-math -Wdouble-promotion
# These passes of gcc's turn a formula's selections into branches, which it then cannot vectorise.
ifeq ($(findstring clang,$(shell $(CC) --version)),)
VECTOR_FLAGS += -fno-thread-jumps -fno-tree-pre -fno-code-hoisting
# gcc 14 would leave a lone sum's multiply-add unfused, so its bits would depend on its tile.
VECTOR_FLAGS += --param=avoid-fma-max-bits=0
endif
CPU_TARGETS := portable $(if $(filter x86_64-%,$(shell $(CC) -dumpmachine)),avx2 avx512)
TARGET_FLAGS_avx2 := -mavx2 -mfma -mf16c -ffp-contract=fast
TARGET_FLAGS_avx512 := $(TARGET_FLAGS_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl \
    -mprefer-vector-width=512

define cpu_pass
KERNEL_OBJECTS += $(call pass_objects,$1,$2,$(CPU_PASS_SOURCES))
$(BUILD)/obj/$1_$2/%.o: %.c
	$$(call compile_c,$(call pass_defines,$1,$2) $(FORMULA_FLAGS) $(VECTOR_FLAGS) $(TARGET_FLAGS_$1))
endef
$(foreach target,$(CPU_TARGETS),$(foreach bits,$(PRECISIONS),\
    $(eval $(call cpu_pass,$(target),$(bits)))))

ifeq ($(CUDA),yes)
CARDS := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | \
    tr -d . | grep -x '[0-9]*' | sort -nu)
# A card that is too old is passed over if there is another, and otherwise gets an explanation.
CUDA_ARCH ?= $(or $(filter-out 3% 5% 6% 70 72,$(CARDS)),$(CARDS),90)
# Each serves its whole generation: the code for 80 runs on 86 and 89 too.
GENERATIONS := 75 80 90 100 120
ifeq ($(CUDA_ARCH),all)
override CUDA_ARCH := $(filter $(subst compute_,,$(shell $(NVCC) --list-gpu-arch)),$(GENERATIONS))
endif
# Uncompressed, the kernels for several generations would be most of an installation.
NVCCFLAGS ?= $(if $(word 2,$(CUDA_ARCH)),-Xfatbin=-compress-all)
CHECK_TOOLKIT := kernels/cuda/check_toolkit.sh "$(NVCC)" $(CUDA_ARCH)
# Later GPUs compile the last architecture's PTX when they first run a kernel.
cuda_code = $(foreach arch,$1,-gencode arch=compute_$(arch),code=sm_$(arch)) \
    -gencode arch=compute_$(lastword $(CUDA_ARCH)),code=compute_$(lastword $(CUDA_ARCH))
CUDA_CODE := $(call cuda_code,$(CUDA_ARCH))
# It has instructions that are Hopper's alone.
$(call objects,kernels/cuda/tiled_convolution.cu): CUDA_CODE := $(call cuda_code,$(patsubst 90,90a,$(CUDA_ARCH)))
CUDA_HOME ?= $(realpath $(dir $(realpath $(NVCC)))..)

# Division and square roots within 2 ulp; subnormals, NaN and the infinities are kept.
define compile_cuda
$(call announce,NVCC)
$(Q)$(NVCC) -x cu -std=c++17 -O2 $(CUDA_CODE) -prec-div=false -prec-sqrt=false $(INCLUDES) \
    $(if $(WERROR),-Werror all-warnings) $(NVCCFLAGS) $1 \
    -Xcompiler -fPIC,-Wall,-Wextra,-Wno-missing-field-initializers -MMD -MP -c $< -o $@
endef

$(BUILD)/obj/%.o: %.cu $(BUILD)/generated/cuda_options
	$(compile_cuda)

FAMILIES := $(sort $(patsubst kernels/ops/%/,%,$(dir $(FORMULA_SOURCES))))
$(BUILD)/generated/%.cu: FORCE
	$(call remember,"$$(kernels/cuda/join_formulas.sh $(filter kernels/ops/$*/%,$(FORMULA_SOURCES)))")

define cuda_pass
CUDA_OBJECTS += $(FAMILIES:%=$(BUILD)/obj/cuda_$1/families/%.o) \
    $(patsubst %.cu,$(BUILD)/obj/cuda_$1/%.o,$(wildcard kernels/cuda/loops/*.cu))
$(BUILD)/obj/cuda_$1/families/%.o: $(BUILD)/generated/%.cu $(BUILD)/generated/cuda_options
	$$(call compile_cuda,$(call pass_defines,cuda,$1) -Xcompiler $(FORMULA_FLAGS))
$(BUILD)/obj/cuda_$1/%.o: %.cu $(BUILD)/generated/cuda_options
	$$(call compile_cuda,$(call pass_defines,cuda,$1))
endef
$(foreach bits,$(PRECISIONS),$(eval $(call cuda_pass,$(bits))))

# The slowest to compile come first, so that the rest fill the other cores meanwhile.
KERNEL_OBJECTS := $(CUDA_OBJECTS) $(call objects,$(wildcard kernels/cuda/*.cu)) $(KERNEL_OBJECTS)
KERNEL_LIBS := -L$(CUDA_HOME)/lib64 -lcudart_static -lxxhash -ldl -lrt
else
KERNEL_OBJECTS += $(call objects,kernels/no_cuda.c)
KERNEL_LIBS := -lxxhash -ldl
endif

$(BUILD)/generated/cuda_options: FORCE
	@$(CHECK_TOOLKIT)
	$(call remember,$(CUDA) $(CUDA_ARCH) $(NVCCFLAGS))

$(call objects,$(FORMULA_SOURCES)): $(BUILD)/generated/cuda_options
$(call objects,$(FORMULA_SOURCES)): FILE_FLAGS := $(FORMULA_FLAGS) \
    $(if $(filter yes,$(CUDA)),-DWITH_CUDA)

$(BUILD)/generated/op_list.h: FORCE
	$(call remember,$(foreach op,$(sort $(basename $(notdir $(OP_SOURCES)))),'OP($(op))'))

$(call objects,kernels/ops/table.c): $(BUILD)/generated/op_list.h

# What a kernel that is compiled at run time may include.
JIT_HEADERS := $(wildcard kernels/jit/*.cuh kernels/ops/*.h kernels/math/*) kernels/jit/arguments.h
$(BUILD)/generated/jit_headers.h: kernels/jit/embed.sh $(JIT_HEADERS) $(FORMULA_SOURCES)
	$(call announce,GEN)
	$(Q)$^ >$@

$(call objects,kernels/jit/nvrtc.c): $(BUILD)/generated/jit_headers.h

KERNELS := $(BUILD)/lib/libkernels.a
$(KERNELS): $(KERNEL_OBJECTS)
	$(archive)
