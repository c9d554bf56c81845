PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
HAS_DRIVER := $(shell $(PYTHON) -c 'import ctypes; ctypes.CDLL("libcuda.so.1"); print("yes")' 2>/dev/null)
DEMO_EXTRAS := $(if $(HAS_DRIVER),[nvrtc])
# Without an NVIDIA driver, the tests still compile for a GPU, but have no use for CuPy.
TEST_EXTRAS := [$(if $(HAS_DRIVER),cuda,nvrtc),mpi,plot]
FOR_TESTS := --editable '.$(TEST_EXTRAS)' --requirement requirements-dev.txt

.PHONY: demo test lint wheel installs bench sanitize soak

demo: .venv/installed
	$(BIN)/towpath solve poisson:100

# Many tests start Python afresh, so it is to cache its bytecode.
test: .venv/installed-dev
	OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: .venv/installed-dev
	$(BIN)/python tests/installing.py

installs: .venv/installed-dev
	$(BIN)/python tests/installing.py --all

# Needs a GPU and the CUDA toolkit. Some tests provoke driver errors, and slow kernels are far slower under these tools.
sanitize: .venv/installed-dev
	rm -f .venv/memcheck.log .venv/racecheck.log
	for tool in memcheck racecheck; do \
		TOWPATH_TEST_SLOW_ROUNDS=30000 compute-sanitizer --tool $$tool --log-file .venv/$$tool.log \
			--target-processes application-only --report-api-errors no --show-backtrace device \
			--kernel-name kns=towpath_ $(BIN)/python -m pytest -k cuda; \
		grep 'SUMMARY: 0 ' .venv/$$tool.log || { cat .venv/$$tool.log; exit 1; }; \
	done

# Failures and Ctrl-C at every point of a small program. Then a million operations on sim, and on a GPU if there is one.
soak: .venv/installed-dev
	OPENBLAS_NUM_THREADS=1 TOWPATH_TEST_EXHAUSTIVE=1 $(BIN)/python -m pytest --numprocesses auto --timeout 3600 tests/soak
	OPENBLAS_NUM_THREADS=1 PYTHONPATH=tests $(BIN)/python -m soak

bench: .venv/installed-dev
	$(INSTALL) numba
	$(BIN)/python benchmarks/run.py --json build/benchmarks.json

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.$(DEMO_EXTRAS)'
	touch $@

# uv installs these several times faster than pip, but does not read pip's settings, such as a mirror.
.venv/installed-dev: pyproject.toml constraints.txt requirements-dev.txt | $(BIN)/pip
	$(INSTALL) uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt $(FOR_TESTS) || \
		{ echo 'uv failed, so pip is trying.'; $(INSTALL) $(FOR_TESTS); }
	touch $@
