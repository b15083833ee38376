PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := pyproject.toml setup.py \
	$(shell find cluster node proxy slotwise -name '*.py' -o -name '*.lua')

.PHONY: up install test suite test-compiled test-clients lint bench clean

up: install
	$(BIN)/slotwise up $(ARGS)

# Compiles the package into the virtual environment. The checkout itself stays interpreted.
install: $(VENV)/installed

$(VENV)/installed: $(SOURCES) | $(BIN)/python
	rm -rf build
	$(BIN)/pip install --quiet --disable-pip-version-check .
	touch $@

# The libraries of the package and of one of its extras, without the package itself.
$(VENV)/%.extra: pyproject.toml | $(BIN)/python
	$(BIN)/python -c 'import tomllib; p = tomllib.load(open("$<", "rb"))["project"]; \
		print(*p["dependencies"], *p["optional-dependencies"]["$*"], sep="\n")' > $@.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement $@.txt
	touch $@

tests/clients/node_modules: tests/clients/package.json
	npm install --prefix $(@D) --no-package-lock --no-audit --no-fund --ignore-scripts
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

test: $(VENV)/dev.extra
	$(BIN)/python -m pytest --quiet --numprocesses auto $(ARGS)

# The tests, in a folder where only the installed package can be imported.
suite: install $(VENV)/dev.extra
	rm -rf $(VENV)/suite && mkdir $(VENV)/suite
	cp -r tests bench docs deploy README.md CHANGELOG.md pyproject.toml $(wildcard *.yml) $(VENV)/suite

test-compiled: suite
	cd $(VENV)/suite && EXPECT_COMPILED=yes \
		$(abspath $(BIN))/python -m pytest --quiet --numprocesses auto $(ARGS)

# Real client libraries and job queues, against the checkout. Needs Node.js 20 or later.
test-clients: $(VENV)/dev.extra $(VENV)/clients.extra tests/clients/node_modules
	$(BIN)/python -m pytest --quiet tests/clients $(ARGS)

lint: $(VENV)/dev.extra
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python bench/all.py $(ARGS)

clean:
	rm -rf $(VENV) build dist *.egg-info
