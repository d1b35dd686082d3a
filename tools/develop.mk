# Targets that install what they lack and run on a throw-away cluster.

# Debian's, since it is the one that sees Debian's psycopg and pytest.
PYTHON3 ?= /usr/bin/python3
export PG_CONFIG

# $(call need,PURPOSE...) installs the lists tools/packages/PURPOSE.txt, what a
# build needs, and Debian's server unless PG_CONFIG names another.
need = @tools/install-packages $(if $(filter pg_config,$(PG_CONFIG)),server) build $(1)

C_FILES = $(call sources,src/*.[ch] src/*/*.[ch] src/*/*/*.[ch])
PYTHON_FILES = $(call sources,tools/*.py bench/*.py bench/*/*.py examples/*.py examples/*/*.py examples/*/*/*/*.py)
RUBY_FILES = $(call sources,examples/rails/* tests/*/*/*.rb)
PHP_FILES = $(call sources,tests/*/*/*.php)
SHELL_FILES = $(shell grep -rlIE '^.!(/usr)?/bin/(env )?(ba)?sh' --exclude-dir=node_modules $(wildcard .ci tools bench examples tests))

.PHONY: demo psql reference test test-all test-assert test-models test-sanitize soak lint lint-c lint-layers lint-scripts format

demo:
	$(call need,demo)
	@$(PYTHON3) -m tools.demo

psql:
	$(call need)
	@$(PYTHON3) -m tools.psql

reference:
	$(call need,demo)
	@$(PYTHON3) -m tools.reference

# TESTS picks sql/*.sql, tests/specs/*.spec, and files or options for pytest.
test:
	$(call need,test)
	@$(PYTHON3) -m tools.run_tests $(TESTS)

test-sanitize:
	$(call need,test)
	@ERRAND_FLAVOUR=sanitize $(PYTHON3) -m tools.run_tests $(TESTS)

# What runs on the server with assertions, unless TESTS says otherwise.
ASSERT_TESTS = $(REGRESS:%=sql/%.sql) $(call sources,tests/specs/*.spec) \
	tests/queue/test_model.py tests/queue/test_concurrency.py tests/store

test-assert:
	$(call need,test)
	@tools/on-versions assert -- $(PYTHON3) -m tools.run_tests $(or $(TESTS),$(ASSERT_TESTS))

# TESTS picks models by name.
test-models:
	@tools/install-packages models
	@$(PYTHON3) -m tools.check_models $(TESTS)

soak:
	$(call need,test $(if $(filter pg_config,$(PG_CONFIG)),repack))
	@$(PYTHON3) -m tools.soak $(if $(KILLS),--kills=$(KILLS))
	@ERRAND_MODEL_SEEDS=$(or $(ERRAND_MODEL_SEEDS),20) ERRAND_MODEL_STEPS=$(or $(ERRAND_MODEL_STEPS),5000) \
		$(PYTHON3) -m tools.run_tests tests/queue/test_random_calls.py -x --timeout=0 --numprocesses=$$(nproc)
	@ERRAND_LIMITS_FULL=1 $(PYTHON3) -m tools.run_tests tests/limits --timeout=0

test-all:
	$(call need,test)
	@tools/on-versions 15 16 17 18 -- $(PYTHON3) -m tools.run_tests $(TESTS)

# A second make, as the first may have started before there was a pg_config.
lint:
	$(call need,test lint)
	@$(MAKE) --no-print-directory lint-scripts lint-layers lint-c

lint-scripts:
	shellcheck $(SHELL_FILES)
	$(PYTHON3) -m flake8 --config tools/lint.cfg $(wildcard tools tests bench examples)
	$(PYTHON3) -m mypy --config-file tools/lint.cfg $(PYTHON_FILES)
	rubocop --cache false --config tools/rubocop.yml $(RUBY_FILES)
	printf '%s\n' $(PHP_FILES) | xargs -n 1 php -l

lint-layers: all
	$(PYTHON3) -m tools.check_layers

# Built first, for the headers that the build generates.
lint-c: all
	clang-format --dry-run --Werror $(C_FILES)
	printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P "$$(nproc)" -I{} \
		clang-tidy --quiet {} -- $(subst ",\",$(subst ',,$(CPPFLAGS))) -fno-caret-diagnostics

format:
	@tools/install-packages lint
	clang-format -i $(C_FILES)
