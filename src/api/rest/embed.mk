# Builds static files into the library, for embedded.c.

OPENAPI := $(srcdir)/src/api/rest/openapi.json
DASHBOARD := $(srcdir)/src/api/dashboard

src/api/rest/embedded.o: build/embedded.inc

# The directory is an input so that removing a file is noticed.
build/embedded.inc: $(OPENAPI) $(sort $(wildcard $(DASHBOARD)/ui/*)) $(wildcard $(DASHBOARD)/ui)
	mkdir -p $(@D)
	for file in $(filter-out $(DASHBOARD)/ui,$^); do \
		name=$${file#$(DASHBOARD)/}; \
		echo "EMBED(\"$${name#$(dir $(OPENAPI))}\", \"\""; \
		od -An -v -to1 "$$file" | sed 's/ /\\/g; s/.*/"&"/'; \
		echo ")"; \
	done > $@.tmp
	mv $@.tmp $@

# Or make would try to link the directory from ui.o.
$(DASHBOARD)/ui: ;
