# The daemon, with failures on demand. A bundle leaves it out, with the test that drives it.
WRAPPED := malloc calloc realloc reallocarray strdup pwrite ftruncate fsync fdatasync openat \
    renameat unlinkat fstatvfs cpu_backend_open
WRAP_FLAGS := $(addprefix -Xlinker --wrap=,$(WRAPPED))

$(BUILD)/bin/tensord-faulty: $(call objects,daemon/main.c $(wildcard tests/faults/*.c)) $(DAEMON) \
    $(KERNELS) $(PROTOCOL)
	$(call link,$(WRAP_FLAGS) $(DAEMON_LIBS))

test-programs: $(BUILD)/bin/tensord-faulty
