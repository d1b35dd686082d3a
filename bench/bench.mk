.PHONY: bench lint-bench

# BENCH picks rows, as in BENCH=enqueue,cycle. BENCH_OPTIONS=--help lists the rest.
bench:
	$(call need,bench $(if $(filter pg_config,$(PG_CONFIG)),cron router))
	@$(PYTHON3) -m bench $(if $(BENCH),--rows $(BENCH)) $(BENCH_OPTIONS)

lint-c: lint-bench
lint-bench:
	clang-format --dry-run --Werror $(call sources,bench/clients/*.c)
