PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# The demo installs the cuda extra only where there is an NVIDIA driver.
DEMO_EXTRAS := $(shell $(PYTHON) -c 'import ctypes; ctypes.CDLL("libcuda.so.1"); print("[cuda]")' 2>/dev/null)

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/towpath solve poisson:100

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(INSTALL) numba
	$(BIN)/python benchmarks/run.py

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable '.$(DEMO_EXTRAS)'
	touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	$(INSTALL) --editable '.[cuda,plot]' --requirement requirements-dev.txt
	touch $@
