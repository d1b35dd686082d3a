# What a release is made of.  docs/releasing.md describes these targets.

# Where the archive and the Debian package go.
DISTDIR ?= .

.PHONY: dist deb freeze debian-test-packages

dist:
	@$(PYTHON3) -m tools.release dist $(DISTDIR)

deb:
	$(call need,deb)
	@$(PYTHON3) -m tools.release deb $(DISTDIR)

freeze:
	@$(PYTHON3) -m tools.release freeze

# Only Debian's server has PL/Proxy, pg_cron and pg_repack, or can take a Debian package.
test test-all test-sanitize: $(if $(filter pg_config,$(PG_CONFIG)),debian-test-packages)
debian-test-packages:
	$(call need,cron deb repack router)
