PYTHON ?= python3
BIN := .venv/bin
# Shows a command's output only if it fails.
quietly = $(1) >.venv/pip.log 2>&1 || { cat .venv/pip.log; exit 1; }

.PHONY: demo test lint docs speed test-oldest test-installed

demo: .venv/installed
	@$(BIN)/python examples/demo.py $(ARGS)

test: .venv/installed
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: .venv/installed
	$(BIN)/mkdocs build --strict

speed: .venv/installed
	@$(call quietly,$(BIN)/pip install --editable ".[speed]")
	@$(BIN)/python benchmarks/speed.py $(ARGS)

# The base class overrides private members of torchmetrics, so the oldest admitted versions are tested too.
test-oldest: .venv/installed
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv/oldest -r tests/oldest.txt
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH=$(CURDIR)/.venv/oldest $(BIN)/python -m pytest $(ARGS)

test-installed: .venv/installed
	$(BIN)/python -m pytest -m installed $(ARGS)

.venv/installed: pyproject.toml
	@echo "Installing into .venv, which takes a few minutes the first time."
	@$(PYTHON) -m venv .venv
	@$(call quietly,$(BIN)/pip install --upgrade pip)
	@$(call quietly,$(BIN)/pip install --editable ".[dev]")
	@touch $@
