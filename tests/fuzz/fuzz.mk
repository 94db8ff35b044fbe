# make fuzz FUZZ_SECONDS=600      runs libFuzzer on the parsers, under ASan and UBSan

FUZZ_SECONDS ?= 5
FUZZ_FLAGS := -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
FUZZERS := $(patsubst tests/fuzz/%.c,$(BUILD)/fuzz/%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZED := $(wildcard protocol/*.c protocol/*.cc) daemon/http/target.c daemon/checkpoint/manifest.c

$(BUILD)/obj/fuzz/%.o: %
	$(call announce,CC)
	$(Q)clang $(if $(filter %.cc,$<),-std=c++17) $(INCLUDES) $(FUZZ_FLAGS) -MMD -MP -c $< -o $@

$(FUZZERS): $(BUILD)/fuzz/%: $(BUILD)/obj/fuzz/tests/fuzz/%.c.o \
    $(patsubst %,$(BUILD)/obj/fuzz/%.o,tests/fuzz/entry.c $(FUZZED))
	$(call announce,LD)
	$(Q)clang++ $(FUZZ_FLAGS) $^ -lmicrohttpd -lxxhash $(PROTOCOL_LIBS) -o $@

.PHONY: fuzz
fuzz:
	@$(INSTALL_DEPENDENCIES) build fuzz
	+@$(SUBMAKE) $(FUZZERS)
	@tests/fuzz/run $(FUZZ_SECONDS) $(FUZZERS)
