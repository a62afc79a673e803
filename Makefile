PYTHON ?= python3
TIME ?= 60s
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
# The three source folders install as one package, through a tree of links to their files.
LINK := --editable . --config-settings editable_mode=strict
SOURCE_FOLDERS := $(addsuffix /.,$(shell find fuzz strategies corpus -type d ! -name __pycache__))

.PHONY: fuzz test test-slow test-long test-newest lint docs bench install

# Exit status 1 means findings, which is what the run is for.
fuzz: install
	$(BIN)/ulpfuzz run --time $(TIME) || test $$? -eq 1

# The tests start the command a hundred times, which is much faster with cached bytecode.
test: install
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: install
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist loadfile -m 'slow and not long'

test-long: install build/others/.installed
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 -m long

# Code that others wrote. It stays out of .venv, where Triton would change what PyTorch does.
build/others/.installed: constraints.txt | install
	$(PIP) --upgrade --target $(@D) transformers triton
	$(PIP) --upgrade --no-deps --target $(@D) liger-kernel==0.8.7
	$(PIP) --upgrade --no-deps --target $(@D)/old liger-kernel==0.8.0
	touch $@

# The backend tests on Python 3.12, with the newest of everything. PyPI's torch brings 5 GB of CUDA.
NEWEST ?= build/newest
test-newest:
	test -x $(NEWEST)/bin/python || micromamba create --yes --quiet --prefix $(NEWEST) --channel conda-forge python=3.12 pip
	$(NEWEST)/bin/python -m pip install --quiet --upgrade --upgrade-strategy eager $(LINK) pytest
	$(NEWEST)/bin/python -m pip list | grep -E '^(torch|jax|onnx|onnxruntime|numpy) '
	$(NEWEST)/bin/python -m pytest -m 'not long' tests/backends tests/workers

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p ulpfuzz
	$(BIN)/lint-imports

# MEASURE=1 also measures the table of ops anew, which takes minutes.
docs: install
	$(BIN)/python docs/generate.py $(if $(MEASURE),--measure)

# It needs an idle machine. PARTS chooses some.
bench: install build/others/.installed
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m benchmarks $(PARTS)

install: build/.linked

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) torch==2.13.0
	$(PIP) setuptools
	$(PIP) --no-build-isolation --editable '.[dev]' --config-settings editable_mode=strict
	touch $@

# A folder changes when a file is added to it, and the new file needs a link.
build/.linked: .venv/.installed $(SOURCE_FOLDERS)
	$(PIP) --no-build-isolation --no-deps $(LINK)
	touch $@
