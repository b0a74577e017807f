PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: eval test lint browser bench

eval: $(VENV)/.installed
	$(BIN)/pytest --inkshield $(ARGS)

test: lint browser
	$(BIN)/pytest tests $(ARGS)

# Four folders install as one package. .links shows them so to tools that do not run the installer.
lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd .links && $(BIN)/mypy --config-file ../pyproject.toml --cache-dir ../.mypy_cache -p inkshield
	cd .links && $(BIN)/lint-imports --no-cache ../pyproject.toml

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
