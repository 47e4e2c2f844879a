PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv-lowest
PYTEST := -m pytest -q -n auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder
# pip would compile on one core, and the libraries' own tests too. A few files are for other Pythons.
BYTECODE := -W ignore -m compileall -qq -j 0 -x /tests/
# Several tests start Python, which would otherwise compile the whole of src each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs test-browser test-lowest

demo: .venv/installed
	$(BIN)/standoff demo

test: .venv/installed-dev
	$(BIN)/python $(PYTEST)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

test-browser: .venv/installed
	$(BIN)/pip install --quiet --editable ".[browser]"
	$(BIN)/python -m pytest -q tests/browser

test-lowest: $(LOWEST)/installed-lowest
	$(LOWEST)/bin/python $(PYTEST)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	$(BIN)/python $(BYTECODE) .venv/lib || true
	touch .venv/installed $@

$(LOWEST)/installed-lowest: pyproject.toml .ci/lowest.py
	$(PYTHON) -m venv $(LOWEST)
	$(PYTHON) .ci/lowest.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/constraints.txt --editable ".[dev]"
	touch $@
