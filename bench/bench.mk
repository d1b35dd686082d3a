.PHONY: bench

# BENCH picks rows, as in BENCH=enqueue,cycle. BENCH_OPTIONS=--help lists the rest.
bench:
	$(call need,bench)
	@$(PYTHON3) -m bench $(if $(BENCH),--rows $(BENCH)) $(BENCH_OPTIONS)
