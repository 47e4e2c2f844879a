PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv-lowest
PYTEST := -m pytest -q -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test lint docs test-lowest

demo: .venv/installed
	$(BIN)/standoff demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

test-lowest: $(LOWEST)/installed-lowest
	OMP_NUM_THREADS=1 $(LOWEST)/bin/python $(PYTEST)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch .venv/installed $@

$(LOWEST)/installed-lowest: pyproject.toml .ci/lowest.py
	$(PYTHON) -m venv $(LOWEST)
	$(PYTHON) .ci/lowest.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/constraints.txt --editable ".[dev]"
	touch $@
