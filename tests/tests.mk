# Each test_*.c in tests/unit/ and tests/api/ is one cmocka program. The other files of its folder
# are shared among them. `make test TESTS="unit test_tensors"` runs some of them.

# Programs that need the kernels share one copy, so that a bundle stays small.
UNDER_TEST := $(BUILD)/lib/libundertest.so
$(UNDER_TEST): $(DAEMON) $(KERNELS) $(PROTOCOL)
	$(call announce,LD)
	$(Q)$(CC) -shared -pthread $(SANITIZER_FLAGS) $(LDFLAGS) -Wl,-soname,$(@F) \
	    -Wl,--as-needed,--disable-new-dtags,-rpath,'$$ORIGIN' \
	    -Wl,--whole-archive $^ -Wl,--no-whole-archive $(DAEMON_LIBS) -lstdc++ -lm -o $@

# What a program two folders below $(BUILD) needs to find that library.
TEST_LIBS = -Wl,-rpath,'$$ORIGIN/../../lib' -lcmocka -lprotobuf-c -lz $(PROTOCOL_LIBS)

test_programs = $(patsubst %.c,$(BUILD)/%,$(wildcard tests/$1/test_*.c))
test_support = $(call objects,$(filter-out tests/$1/test_%,$(wildcard tests/$1/*.c)))
UNIT_TESTS := $(call test_programs,unit)
API_TESTS := $(call test_programs,api)

$(BUILD)/lib/libunit.a: $(call test_support,unit) $(call objects,tests/api/onnx_writer.c)
	$(archive)

$(BUILD)/lib/libapi.a: $(call test_support,api)
	$(archive)

$(UNIT_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/lib/libunit.a $(UNDER_TEST)
	$(call link,$(UNDER_TEST) $(TEST_LIBS))

$(API_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/lib/libapi.a $(PROTOCOL)
	$(call link,-lcurl $(TEST_LIBS))

.PHONY: test-programs check
test-programs: $(BUILD)/bin/tensord $(UNIT_TESTS) $(API_TESTS)

# The tests, with nothing installed first.
check: test-programs
	@BUILD=$(BUILD) tests/run $(TESTS)
