# Shortcuts that install what is missing, build, and run. Plain CMake works too.
export PATH := $(PATH):/usr/local/cuda/bin
JOBS ?= $(shell nproc)
PYTHON ?= python3
CMAKE_FLAGS ?=
FUZZ_SECONDS ?= 600
SOAK_SECONDS ?= 1200
CUDA12 ?= $(CURDIR)/build/cuda12-toolkit

# Several builds compile the same files, each in a folder of its own.
export CMAKE_CXX_COMPILER_LAUNCHER ?= $(shell command -v ccache)
export CXX
export CCACHE_BASEDIR = $(CURDIR)
export CCACHE_NOHASHDIR = 1
VENV = build/venv

CONFIGURE = cmake -S . -G Ninja --log-level=WARNING $(CMAKE_FLAGS)
# For builds that only check the code.
QUICK = -DCMAKE_CUDA_ARCHITECTURES=75-virtual
CHECKED = -DHOSTLINK_ASSERTIONS=ON
CTEST = ctest -j $(JOBS) --output-on-failure --no-tests=error

.PHONY: help bench test test-cpp test-python test-oldest test-newest pins newest-pins
.PHONY: asan tsan asan-build tsan-build
.PHONY: installed-wheel wheel test-wheel fuzz soak targets arm cuda12 reference lint format clean

help:
	@echo "make bench [INPUT=path]  measure this machine's GPU"
	@echo "make test                run the tests, on the emulated device and on a GPU if there is one"
	@echo "make test-oldest         run hostlink.torch's tests with the oldest frameworks; also test-newest"
	@echo "make newest-pins         move the pins of the newest frameworks forward"
	@echo "make pins                bring the pins into line with requirements/*.in"
	@echo "make wheel               build the manylinux wheel and the sdist, into dist/"
	@echo "make test-wheel          build them, and try the wheel in Debian 11, as root"
	@echo "make asan, make tsan     run the C++ tests under sanitizers"
	@echo "make fuzz                fuzz the parsers of files, for FUZZ_SECONDS each"
	@echo "make soak                mix every feature on many threads, for SOAK_SECONDS in each language"
	@echo "make targets [PART=name] measure every target, and write the figures into the docs"
	@echo "make arm                 test the host's loops for aarch64, under qemu"
	@echo "make cuda12              build and test against CUDA 12, from conda-forge or CUDA12=folder"
	@echo "make reference           generate the reference for both languages, into build/reference/"
	@echo "make lint, make format   check the code, or format it"

# INPUT reaches the script through the environment, so that any file name is safe.
bench:
	@scripts/setup.sh build
	@$(CONFIGURE) -B build/command -DBUILD_TESTING=OFF >&2
	@cmake --build build/command -j $(JOBS) --target hostlink_cli >&2
	@scripts/bench.sh build/command/hostlink

test: test-cpp test-python

test-cpp:
	@scripts/setup.sh build test
	$(CONFIGURE) -B build/release $(CHECKED)
	cmake --build build/release -j $(JOBS)
	$(CTEST) --test-dir build/release

# The tests run with each of three sets of pinned packages: all of them with the first, and those of
# hostlink.torch with the others.
$(VENV)/ready: requirements/gpu.txt
	@scripts/setup.sh python
	scripts/venv.sh $(PYTHON) $(@D) $<
build/venv-%/ready: requirements/%.txt
	@scripts/setup.sh python
	scripts/venv.sh $(PYTHON) $(@D) $<
.PRECIOUS: build/venv-%/ready

PIN = $(VENV)/bin/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
pins: $(VENV)/ready
	for each in oldest gpu newest; do $(PIN) requirements/$$each.in -o requirements/$$each.txt; done
newest-pins: $(VENV)/ready
	$(PIN) --upgrade requirements/newest.in -o requirements/newest.txt

# The tests run against the wheel, as it is installed.
installed-wheel: $(VENV)/ready
	@scripts/setup.sh build python
	rm -rf build/dist
	$(VENV)/bin/python -m build --wheel --no-isolation --outdir build/dist -Cbuild-dir=build/wheel
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --force-reinstall --no-deps \
	  build/dist/*.whl

test-python: installed-wheel
	$(VENV)/bin/mypy
	tests/package/check_python.sh $(PYTHON) build/dist/*.whl
	HOSTLINK_DEVICE=cuda $(VENV)/bin/pytest -q
	HOSTLINK_DEVICE=emulated $(VENV)/bin/pytest -q -n $(JOBS) --maxprocesses 4

test-oldest test-newest: test-%: installed-wheel build/venv-%/ready
	build/venv-$*/bin/pip install --quiet --disable-pip-version-check --force-reinstall --no-deps \
	  build/dist/*.whl
	HOSTLINK_DEVICE=emulated build/venv-$*/bin/pytest -q -n $(JOBS) --maxprocesses 4 \
	  $$(grep -lE 'hostlink\.torch|(offload|pretrained|residency)_support' tests/python/test_*.py)

wheel:
	scripts/toolchain.sh scripts/wheel.sh

test-wheel: wheel
	@scripts/setup.sh old_system
	tests/package/check_old_system.sh dist/*.whl
	build/manylinux/tools/bin/actionlint .github/workflows/*.yml

asan-build: SANITIZING = -DHOSTLINK_SANITIZE=address,undefined
asan-build: OPTIMISING = -Og
tsan-build: SANITIZING = -DHOSTLINK_SANITIZE=thread
tsan-build: OPTIMISING = -O1
asan-build tsan-build: %-build:
	@scripts/setup.sh build test
	$(CONFIGURE) -B build/$* $(QUICK) $(CHECKED) $(SANITIZING) \
	  -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="$(CXXFLAGS) $(OPTIMISING) -g1"
	cmake --build build/$* -j $(JOBS) --target hostlink_tests

# These have one thread at work, and many bytes.
tsan: LEFT_OUT = -E 'host_loops|conversion.is_exact|of_any_strides|with_no_lanes'
asan tsan: %: %-build
	$(CTEST) --test-dir build/$@ -R '^emulated' $(LEFT_OUT)

fuzz: installed-wheel
	@scripts/setup.sh build fuzz
	scripts/fuzz.sh $(FUZZ_SECONDS)

soak: installed-wheel
	@scripts/setup.sh build test
	$(CONFIGURE) -B build/release $(CHECKED)
	cmake --build build/release -j $(JOBS) --target hostlink_tests
	HOSTLINK_SOAK_SECONDS=$(SOAK_SECONDS) build/release/hostlink_tests --gtest_filter='soak.*'
	$(VENV)/bin/python tests/python/soak.py $(SOAK_SECONDS)

# It needs a GPU, and a Python that has hostlink, PyTorch, CuPy, JAX and the other loaders.
# A commit is recorded with a + if anything but the figures has changed since.
targets: PUBLISHED = ':!bench/results.json' ':!docs'
targets:
	@scripts/setup.sh build test
	$(CONFIGURE) -B build/release -DHOSTLINK_ASSERTIONS=OFF
	cmake --build build/release -j $(JOBS)
	$(PYTHON) bench/all_targets.py build/release $(if $(PART),--only $(PART)) \
	  --commit $$(git rev-parse --short HEAD)$$(git diff --quiet HEAD -- . $(PUBLISHED) || echo +)
	$(PYTHON) bench/publish.py

arm:
	@scripts/setup.sh arm
	scripts/arm.sh $(JOBS)

cuda12:
	@scripts/setup.sh build test
	test -x $(CUDA12)/bin/nvcc || micromamba create -y -q -p $(CUDA12) -c conda-forge \
	  cuda-version=12.9 cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-dev cuda-nvtx-dev cuda-cupti-dev \
	  libcufile-dev
	$(CONFIGURE) -B build/cuda12 $(QUICK) -DCUDAToolkit_ROOT=$(CUDA12) \
	  -DCMAKE_CUDA_COMPILER=$(CUDA12)/bin/nvcc -DCMAKE_CUDA_HOST_COMPILER=g++
	cmake --build build/cuda12 -j $(JOBS)
	$(CTEST) --test-dir build/cuda12 -E large_copy

reference: installed-wheel
	@scripts/setup.sh reference
	rm -rf build/reference
	$(VENV)/bin/python scripts/reference.py build/reference/python
	doxygen scripts/Doxyfile

lint: $(VENV)/ready
	@scripts/setup.sh build test lint
	$(CONFIGURE) -B build/lint $(QUICK) $(CHECKED) -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
	  -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON
	cmake --build build/lint --target hostlink_kernels manual_blocks
	scripts/lint.sh check build/lint $(JOBS) $(VENV)/bin/python
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	PYTHONPATH=python $(VENV)/bin/lint-imports --no-cache

format: $(VENV)/ready
	@scripts/setup.sh lint
	scripts/lint.sh format
	$(VENV)/bin/ruff format

clean:
	rm -rf build
