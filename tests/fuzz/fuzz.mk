# make fuzz FUZZ_SECONDS=600      runs libFuzzer on the parsers, under ASan and UBSan

FUZZ_SECONDS ?= 5
FUZZ_FLAGS := -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
FUZZERS := $(patsubst tests/fuzz/%.c,$(BUILD)/fuzz/%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZED := $(filter-out daemon/main.c tests/fuzz/fuzz_%,\
    $(wildcard protocol/*.c protocol/*.cc daemon/*.c daemon/*/*.c tests/fuzz/*.c)) $(ONNX_SCHEMA).c

# The daemon walks empty arrays up to NULL + 0. Both compilers define that, as C2y does, but clang's
# check of pointers reports it. gcc's check, which the sanitized suite has, does not.
$(BUILD)/obj/fuzz/daemon/%.o: FUZZ_FLAGS += -fno-sanitize=pointer-overflow

$(BUILD)/obj/fuzz/%.o: %
	$(call announce,CC)
	$(Q)clang $(if $(filter %.cc,$<),-std=c++17) $(INCLUDES) $(FUZZ_FLAGS) -MMD -MP -c $< -o $@

$(BUILD)/lib/libfuzzed.a: $(FUZZED:%=$(BUILD)/obj/fuzz/%.o)
	$(archive)

$(FUZZERS): $(BUILD)/fuzz/%: $(BUILD)/obj/fuzz/tests/fuzz/%.c.o $(BUILD)/lib/libfuzzed.a $(KERNELS)
	$(call announce,LD)
	$(Q)clang++ $(FUZZ_FLAGS) -Wl,--start-group $^ -Wl,--end-group $(DAEMON_LIBS) -o $@

.PHONY: fuzz
fuzz:
	@$(INSTALL_DEPENDENCIES) build fuzz
	+@$(SUBMAKE) $(FUZZERS)
	@tests/fuzz/run $(FUZZ_SECONDS) $(FUZZERS)
