PYTHON ?= python3
BIN := .venv/bin
# Each worker of the tests has one core.
PYTEST := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-slow lint docs bench-setup

demo: .venv/.phimap
	$(BIN)/phimap demo

test: .venv/.phimap-test
	$(PYTEST) -m "not slow"

test-slow: .venv/.phimap-test
	$(PYTEST) -m slow

lint: .venv/.phimap-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.phimap-docs
	$(BIN)/mkdocs build --strict

bench-setup: .venv/.phimap-bench

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.phimap: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.phimap-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
