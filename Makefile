VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist loadgroup

.PHONY: demo test test-slow bench lint lock

demo: $(VENV)/.installed
	@PATH="$(BIN):$$PATH" scripts/demo demo

test: $(VENV)/.installed .venv-peers/.installed
	$(PYTEST)

test-slow: $(VENV)/.installed
	$(PYTEST) -m slow

bench: $(VENV)/.installed
	$(BIN)/python -m benchmarks $(ONLY)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

COMPILE := $(BIN)/uv pip compile --quiet --no-header --no-annotate --extra tfx setup.cfg requirements/dev.in
lock: $(VENV)/.installed
	$(COMPILE) --python-version 3.10 --python-platform x86_64-manylinux_2_36 -o requirements/tfx-1.16.txt
	$(COMPILE) --python-version 3.11 --python-platform x86_64-manylinux_2_39 -o requirements/tfx-1.21.txt \
		requirements/tfx-1.21.in

$(VENV)/.installed: $(wildcard requirements/*.txt)
	@scripts/make-venv $(VENV)
	@touch $@

.venv-peers/.installed: scripts/make-peers setup.cfg | $(VENV)/.installed
	@scripts/make-peers $(BIN)/uv .venv-peers
	@touch $@
