VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
version_of = $(shell $(1) -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)
# Shows a command's output only if it fails.
quietly = $(1) >.venv/pip.log 2>&1 || { cat .venv/pip.log; exit 1; }

.PHONY: demo test lint docs speed test-installed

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

test-installed: .venv/installed
	$(BIN)/python -m pytest -m installed $(ARGS)

# A .venv of another Python is made anew.
ifneq ($(call version_of,$(BIN)/python),$(VERSION))
.PHONY: .venv/installed
CLEAR := --clear
endif

.venv/installed: pyproject.toml
	@test "$(call version_of,$(PYTHON))" = "$(VERSION)" || { \
		echo "This needs Python $(VERSION), as the MIDI library symusic has no build for later ones, and $(PYTHON) is not that."; \
		echo "Get it from python.org or with 'uv python install $(VERSION)', or name it: make PYTHON=/path/to/python"; \
		exit 1; }
	@echo "Installing into .venv, which takes a few minutes the first time."
	@$(PYTHON) -m venv $(CLEAR) .venv
	@$(call quietly,$(BIN)/pip install --upgrade pip)
	@$(call quietly,$(BIN)/pip install --editable ".[dev]")
	@touch $@
