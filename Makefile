PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# 12 or 13, whichever suits the NVIDIA driver and its GPUs. Empty without a driver.
CUDA := $(shell $(PYTHON) tools/cuda_release.py)
SUFFIX := $(filter 12,$(CUDA))
DEMO_EXTRAS := $(if $(CUDA),[nvrtc$(SUFFIX)])
# Without an NVIDIA driver, the tests still compile for a GPU, but have no use for CuPy.
TEST_EXTRAS := [$(if $(CUDA),cuda$(SUFFIX),nvrtc),mpi,plot]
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
	$(INSTALL) numba pyamg
	$(BIN)/python benchmarks/run.py --json build/benchmarks.json

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# The nodes of a cluster share a folder, and may differ in their drivers. The two releases' packages exclude each other.
.venv/for-cuda$(CUDA): | $(BIN)/pip
	rm -f .venv/for-cuda*
	$(BIN)/python -m pip uninstall --quiet --quiet --yes \
		$(if $(SUFFIX),nvidia-cuda-nvrtc nvidia-cublas cupy-cuda13x,nvidia-cuda-nvrtc-cu12 cupy-cuda12x)
	touch $@

.venv/installed: pyproject.toml constraints.txt .venv/for-cuda$(CUDA)
	$(INSTALL) --editable '.$(DEMO_EXTRAS)'
	touch $@

# uv installs these several times faster than pip, but does not read pip's settings, such as a mirror.
.venv/installed-dev: pyproject.toml constraints.txt requirements-dev.txt .venv/for-cuda$(CUDA)
	$(INSTALL) uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt $(FOR_TESTS) || \
		{ echo 'uv failed, so pip is trying.'; $(INSTALL) $(FOR_TESTS); }
	touch $@
