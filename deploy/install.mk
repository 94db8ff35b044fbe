# make install PREFIX=/usr DESTDIR=stage
# make deb                           build/tensord_VERSION_ARCH.deb

PREFIX ?= /usr/local
INSTALLED = $(DESTDIR)$(PREFIX)
fill_in = sed -e 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$${prefix}/lib|; s|@VERSION@|$(VERSION)|'

MAN_PAGES := $(BUILD)/man/tensord.1 $(BUILD)/man/tensorctl.1
$(BUILD)/man/%.1: $(BUILD)/bin/% deploy/man-page
	$(call announce,MAN)
	$(Q)deploy/man-page $< >$@

.PHONY: install deb
install: $(BUILD)/bin/tensord $(TENSORCTL) $(MAN_PAGES)
	$(Q)install -Ds -t "$(INSTALLED)/bin" $(BUILD)/bin/tensord $(TENSORCTL)
	$(Q)install -Ds -m 644 -t "$(INSTALLED)/lib" $(CLIENT_LIBRARY)
	$(Q)ln -sf $(SONAME) "$(INSTALLED)/lib/libtensord.so"
	$(Q)install -D -m 644 -t "$(INSTALLED)/include" clients/c/tensord.h
	$(Q)install -D -m 644 -t "$(INSTALLED)/share/man/man1" $(MAN_PAGES)
	$(Q)install -D -m 644 -t "$(INSTALLED)/share/doc/tensord" README.md CHANGELOG.md
	$(Q)install -D -m 644 -t "$(INSTALLED)/share/doc/tensord/docs" docs/*
	$(Q)install -d "$(INSTALLED)/lib/pkgconfig" "$(INSTALLED)/lib/systemd/system"
	$(Q)$(fill_in) clients/c/tensord.pc.in >"$(INSTALLED)/lib/pkgconfig/tensord.pc"
	$(Q)$(fill_in) deploy/tensord.service.in >"$(INSTALLED)/lib/systemd/system/tensord.service"

deb:
	@$(INSTALL_DEPENDENCIES) build deb
	@rm -rf $(BUILD)/deb
	+@$(SUBMAKE) install PREFIX=/usr DESTDIR=$(BUILD)/deb/debian/tensord
	@deploy/debian/package $(BUILD)/deb $(VERSION) $(BUILD)
