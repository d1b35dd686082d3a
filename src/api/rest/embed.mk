# Builds static files into the library, for embedded.c.

REST := $(srcdir)/src/api/rest
DASHBOARD := $(srcdir)/src/api/dashboard
EMBEDDED := $(REST)/openapi.json $(REST)/openapi.sql $(sort $(wildcard $(DASHBOARD)/ui/*))

src/api/rest/embedded.o: build/embedded.inc

# The directory is an input so that removing a file is noticed.  The recipe cannot
# use $^, from which make drops the leading "./" of a build in the checkout.
build/embedded.inc: $(EMBEDDED) $(wildcard $(DASHBOARD)/ui)
	mkdir -p $(@D)
	for file in $(EMBEDDED); do \
		name=$${file#$(DASHBOARD)/}; \
		echo "EMBED(\"$${name#$(REST)/}\", \"\""; \
		od -An -v -to1 "$$file" | sed 's/ /\\/g; s/.*/"&"/'; \
		echo ")"; \
	done > $@.tmp
	mv $@.tmp $@

# Or make would try to link the directory from ui.o.
$(DASHBOARD)/ui: ;

# The routes that the SQL declares, for api.c.
src/api/rest/api.o: build/routes.inc

build/routes.inc: $(REST)/routes.awk $(srcdir)/sql/errand $(wildcard $(srcdir)/sql/errand/*.sql)
	mkdir -p $(@D)
	awk -f $< $(srcdir)/sql/errand/*.sql > $@.tmp
	mv $@.tmp $@
