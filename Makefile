PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# 12 or 13, whichever suits the NVIDIA driver and its GPUs. Empty without a driver.
CUDA := $(shell $(PYTHON) tools/cuda_release.py)
SUFFIX := $(filter 12,$(CUDA))
DEMO_EXTRAS := $(if $(CUDA),[nvrtc$(SUFFIX)])
# Without an NVIDIA driver, the tests still compile for a GPU, but have no use for CuPy.
TEST_EXTRAS := [$(if $(CUDA),cuda$(SUFFIX),nvrtc),opencl,mpi,plot]
FOR_TESTS := --editable '.$(TEST_EXTRAS)' --requirement requirements-dev.txt

SANITIZED ?= tests/arrays tests/parallel tests/runtime/core tests/runtime/memory tests/runtime/submission tests/backends/gpu

.PHONY: core pocl demo test lint wheel installs bench sanitize sanitize-gpu soak

demo: .venv/installed core
	$(BIN)/towpath solve poisson:100

# Many tests start Python afresh, so it is to cache its bytecode.
test: .venv/installed-dev core pocl
	OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: .venv/installed-dev core
	$(BIN)/python tests/installing.py

installs: .venv/installed-dev core
	$(BIN)/python tests/installing.py --all

# The CPU's tests, on a copy whose core is built with AddressSanitizer. Python itself never frees all that it holds.
# Cython's free lists would hide a use after free. Reports go to files, as pytest loses a crashed process's output.
sanitize: .venv/installed-dev
	rm -rf build/sanitized
	mkdir -p build/sanitized
	tar --create --exclude '*.so' --exclude '*.sums' --exclude __pycache__ src tests setup.py pyproject.toml README.md LICENSE | \
		tar --extract -C build/sanitized
	cd build/sanitized && TOWPATH_CORE_FLAGS='-O0 -g1 -fsanitize=address -DCYTHON_USE_FREELISTS=0' \
		'$(CURDIR)/$(BIN)/python' setup.py --quiet build_ext --inplace
	cd build/sanitized && LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
		ASAN_OPTIONS="detect_leaks=0:allocator_may_return_null=1:log_path=$$PWD/report" CC='env -u LD_PRELOAD $(CC)' \
		PYTHONMALLOC=malloc PYTHONPATH="$$PWD/src" OPENBLAS_NUM_THREADS=1 \
		'$(CURDIR)/$(BIN)/python' -m pytest --numprocesses auto --timeout 1800 -k 'not cuda and not opencl' $(SANITIZED); \
		status=$$?; ! grep --no-messages --no-filename --after-context 60 'ERROR: AddressSanitizer' report.* && exit $$status

# Needs a GPU and the CUDA toolkit. Some tests provoke driver errors, and slow kernels are far slower under these tools.
sanitize-gpu: .venv/installed-dev core
	rm -f .venv/memcheck.log .venv/racecheck.log
	for tool in memcheck racecheck; do \
		TOWPATH_TEST_SLOW_ROUNDS=30000 compute-sanitizer --tool $$tool --log-file .venv/$$tool.log \
			--target-processes application-only --report-api-errors no --show-backtrace device \
			--kernel-name kns=towpath_ $(BIN)/python -m pytest -k cuda; \
		grep 'SUMMARY: 0 ' .venv/$$tool.log || { cat .venv/$$tool.log; exit 1; }; \
	done

# Failures and Ctrl-C at every point of a small program. Then a million operations on sim, and on a GPU if there is one.
# Then ten million small statements on the CPU, and on that GPU.
soak: .venv/installed-dev core pocl
	OPENBLAS_NUM_THREADS=1 TOWPATH_TEST_EXHAUSTIVE=1 $(BIN)/python -m pytest --numprocesses auto --timeout 3600 tests/soak
	OPENBLAS_NUM_THREADS=1 PYTHONPATH=tests $(BIN)/python -m soak
	OPENBLAS_NUM_THREADS=1 PYTHONPATH=tests $(BIN)/python -m soak.statements

# With NPBENCH=path, a clone of github.com/spcl/npbench, it runs those programs first.
bench: .venv/installed-dev core
	$(if $(NPBENCH),$(BIN)/python benchmarks/npbench.py '$(NPBENCH)' --json build/npbench.json)
	$(INSTALL) mako numba pyamg
	$(BIN)/python benchmarks/run.py --json build/benchmarks.json

# Installing builds the core. After a change, Towpath refuses to be imported until that is built again.
core: $(if $(filter-out demo core,$(MAKECMDGOALS)),.venv/installed-dev,.venv/installed)
	@$(BIN)/python -c 'import towpath' 2>/dev/null || { \
		echo "Compiling Towpath's core."; \
		$(INSTALL) cython setuptools && $(BIN)/python setup.py --quiet build_ext --inplace; }

# The OpenCL implementation for the tests. With --jobs, it is fetched while the packages are being installed.
pocl: | $(BIN)/pip
	@$(BIN)/python tools/get_pocl.py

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
