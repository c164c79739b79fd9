# Keep these two in step with requires-python in pyproject.toml.
SUPPORTED = -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))'
CANDIDATES = python3 python3.14 python3.13 python3.12 python3.11
PYTHON ?= $(shell for name in $(CANDIDATES); do $$name $(SUPPORTED) 2>/dev/null && echo $$name && exit; done; echo python3)
VENV ?= .venv
BIN = $(VENV)/bin
JOBS ?= 3
BENCHMARKS ?= engine eviction worker binding dra_binding dra_packing reports commands page top_node packing fairness simulation_speed waste defragment failover soak

.PHONY: install demo test lint stack chaos ship-check bench schemas

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	@test -x $(BIN)/python || $(PYTHON) $(SUPPORTED) || \
		{ echo "slotstream needs Python 3.11 to 3.14: put one on the path, or name it with PYTHON=" >&2; exit 1; }
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	@$(BIN)/python $(SUPPORTED) || { echo "slotstream needs Python 3.11 to 3.14: delete $(VENV), which has another" >&2; exit 1; }
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	$(BIN)/python -m compileall -q streams
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/slotstream demo

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses $(JOBS) --dist loadfile $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

stack: $(VENV)/.installed-dev
	$(BIN)/python -m tools.stack $(ARGS)

chaos: $(VENV)/.installed-dev
	$(BIN)/python -m tests.chaos $(ARGS)
	$(BIN)/python -m tests.upgrade
	$(BIN)/python -m pytest --capture=no tests/kafka/three_brokers.py

ship-check: $(VENV)/.installed-dev
	$(BIN)/python -m tests.ship $(ARGS)

bench: $(VENV)/.installed-dev
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit 1; done

schemas: install
	$(BIN)/python -m streams.messages.schemas schemas
