PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: eval test lint browser llama-server bench

eval: $(VENV)/.installed
	$(BIN)/pytest --inkshield $(ARGS)

test: lint browser llama-server
	OMP_NUM_THREADS=1 $(BIN)/pytest tests -n 2 --dist loadfile $(ARGS)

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

# The tests of served models run llama.cpp's server. Without it or micromamba, those are skipped.
llama-server: $(VENV)/.installed
	@command -v llama-server >/dev/null || test -x $(VENV)/llama.cpp/bin/llama-server || ! command -v micromamba >/dev/null \
		|| micromamba create --yes --quiet --prefix $(abspath $(VENV))/llama.cpp --override-channels -c conda-forge 'llama.cpp>=9222=cpu*' \
		|| echo 'llama.cpp could not be installed.'

# About half an hour on two cores, which must be otherwise idle.
bench: $(VENV)/.installed
	for name in generation end_to_end detection overlap; do $(BIN)/python benchmarks/$$name.py || exit; done

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
