PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
BUILT := build/installed

.PHONY: eval test lint browser bench

eval: $(VENV)/.installed
	$(BIN)/pytest --inkshield $(ARGS)

test: lint browser
	$(BIN)/pytest tests $(ARGS)

# Four folders install as one package, which mypy and import-linter can follow only in an installed tree.
lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(BIN)/pip install --quiet --no-deps --target $(BUILT) .
	cd $(BUILT) && $(BIN)/mypy --config-file $(CURDIR)/pyproject.toml --cache-dir $(CURDIR)/.mypy_cache -p inkshield
	cd $(BUILT) && $(BIN)/lint-imports --no-cache $(CURDIR)/pyproject.toml

# The tests of the page drive Chromium: the system's where that can be had, else Playwright's own.
browser: $(VENV)/.installed
	@command -v chromium >/dev/null \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium; } \
		|| $(BIN)/playwright install chromium

# About half an hour on two cores, which must be otherwise idle.
bench: $(VENV)/.installed
	for name in generation end_to_end detection overlap; do $(BIN)/python benchmarks/$$name.py || exit; done

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
