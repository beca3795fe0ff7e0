PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint notebook install

demo: install
	$(BIN)/priceprobe demo

test: install
	$(BIN)/pytest -q -n 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

notebook: install
	$(BIN)/pip install -q -c constraints.txt -e ".[notebook]"
	$(BIN)/jupyter lab notebooks

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@
