# Every target sets up .venv first. PYTHON picks the interpreter; CONSTRAINTS is a pip constraints file.
PYTHON ?= python3
CONSTRAINTS ?= constraints.txt
BIN := .venv/bin

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: pyproject.toml $(CONSTRAINTS)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint $(CONSTRAINTS) --editable '.[dev,dino,cluster]'
	touch $@

demo: install
	$(BIN)/fsl-tui demo --no-ui

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
