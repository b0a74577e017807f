PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
BUILT := build/installed

.PHONY: eval test lint

eval: $(VENV)/.installed
	$(BIN)/pytest --inkshield $(ARGS)

test: lint
	$(BIN)/pytest tests $(ARGS)

# Four folders install as one package, which mypy and import-linter can follow only in an installed tree.
lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --target $(BUILT) .
	cd $(BUILT) && $(BIN)/mypy --config-file $(CURDIR)/pyproject.toml --cache-dir $(CURDIR)/.mypy_cache -p inkshield
	cd $(BUILT) && $(BIN)/lint-imports --no-cache $(CURDIR)/pyproject.toml

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
