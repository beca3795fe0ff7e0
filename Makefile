PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs notebook install

demo: install
	$(BIN)/priceprobe demo

# The tests start hundreds of processes, which need the bytecode and gain nothing from threads.
test: install
	$(BIN)/python -m compileall -q priceprobe
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Typer writes the page of commands. sed drops its lists of subcommands, whose summaries are cut short.
docs: install
	$(BIN)/typer priceprobe.cli utils docs --name priceprobe --title "Command line" --output docs/cli.md
	sed -i.old '/^\*\*Commands\*\*:/,/^#/{/^#/!d;}' docs/cli.md && rm docs/cli.md.old
	$(BIN)/mkdocs build --strict

notebook: install
	$(BIN)/pip install -q -c constraints.txt -e ".[notebook]"
	$(BIN)/jupyter lab notebooks

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@
