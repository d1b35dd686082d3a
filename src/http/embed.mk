# Builds static files into the library, for embedded.c.

EMBEDDED := $(srcdir)/src/http/openapi.json $(sort $(wildcard $(srcdir)/src/http/ui/*))

src/http/embedded.o: build/embedded.inc

# The directory is an input so that removing a file is noticed.
build/embedded.inc: $(EMBEDDED) $(wildcard $(srcdir)/src/http/ui)
	mkdir -p $(@D)
	for name in $(EMBEDDED:$(srcdir)/src/http/%=%); do \
		echo "EMBED(\"$$name\", \"\""; \
		od -An -v -to1 "$(srcdir)/src/http/$$name" | sed 's/ /\\/g; s/.*/"&"/'; \
		echo ")"; \
	done > $@.tmp
	mv $@.tmp $@

# Or make would try to link the directory from ui.o.
$(srcdir)/src/http/ui: ;
