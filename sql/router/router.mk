# errand_router, an extension of SQL alone, which has errand's version.
ROUTER_SCRIPT = build/errand_router--$(EXTVERSION).sql
DATA_built += $(ROUTER_SCRIPT) build/errand_router.control

$(ROUTER_SCRIPT): $(sort $(wildcard $(srcdir)/sql/router/*.sql)) $(srcdir)/sql/router
	@mkdir -p $(@D)
	cat $(filter %.sql,$^) > $@

build/errand_router.control: $(srcdir)/sql/router/errand_router.control.in $(srcdir)/errand.control
	@mkdir -p $(@D)
	sed 's/@VERSION@/$(EXTVERSION)/' $< > $@
