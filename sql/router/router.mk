# errand_router, an extension of SQL alone, which has errand's version.
DATA_built += build/errand_router.control

build/errand_router.control: $(srcdir)/sql/router/errand_router.control.in $(srcdir)/errand.control
	@mkdir -p $(@D)
	sed 's/@VERSION@/$(EXTVERSION)/' $< > $@
