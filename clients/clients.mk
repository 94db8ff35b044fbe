# libtensord and tensorctl.

SONAME := libtensord.so.0
CLIENT_LIBRARY := $(BUILD)/lib/$(SONAME)
CLIENT_FLAGS := -shared -Wl,-soname,$(SONAME),--version-script,clients/c/exports.map,-z,defs
$(CLIENT_LIBRARY): $(call objects,$(filter-out %/example.c,$(wildcard clients/c/*.c))) $(PROTOCOL)
	$(call link,$(CLIENT_FLAGS) -lcurl $(PROTOCOL_LIBS))
	$(Q)ln -sf $(SONAME) $(@D)/libtensord.so

TENSORCTL := $(BUILD)/bin/tensorctl
$(TENSORCTL): $(call objects,$(wildcard clients/cli/*.c) clients/c/json_print.c) $(PROTOCOL) $(CLIENT_LIBRARY)
	$(call link,$(CLIENT_LIBRARY) -lgnutls $(PROTOCOL_LIBS))

all test-programs: $(TENSORCTL)

$(BUILD)/tests/api/test_c_client_limits: $(CLIENT_LIBRARY)
$(BUILD)/tests/api/test_c_client_limits: private TEST_LIBS += $(CLIENT_LIBRARY)
