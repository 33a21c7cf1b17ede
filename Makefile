PYTHON ?= python3
VENV ?= .venv
PROGRAMS ?= 20000
PYTHON_PROGRAMS ?= 100000
CHANGES ?= 50000
KERNEL_PROGRAMS ?= 5000
TESTS ?= tests/tracer/control/test_control_flow.py
BIN = $(VENV)/bin
AS_IT_IS = $(or $(wildcard $(BIN)/python),$(PYTHON))
NO_GPU = JAX_PLATFORMS=cpu JAX_SKIP_CUDA_CONSTRAINTS_CHECK=1

.PHONY: bench bench-cuda check-gpu fuzz stress demo test lint test-quick test-oldest test-gpu test-cuda test-install docs

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[examples,test,lint]"
	touch $@

demo: $(VENV)/.installed
	$(BIN)/python examples/digits.py

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

test-quick: $(VENV)/.installed
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m "not breadth"

.venv-oldest/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet --editable ".[test]" \
	  jax==0.10.2 numpy==2.2.0 scipy==1.15.0 "pandas<2.3"
	touch $@

test-oldest: .venv-oldest/.installed
	.venv-oldest/bin/python -m pytest -q -n 2 tests/tracer/frontend/libraries tests/autodiff/solvers

# Installs nothing: uses the environment of `make test` if there is one, else $(PYTHON) as it is.
test-gpu:
	$(AS_IT_IS) -m pytest -q --require-gpu

# The same in parallel, and then the benchmarks. PARTS="3 bench-loops" runs only those.
check-gpu:
	$(AS_IT_IS) benchmarks/gpu_parts.py $(PARTS)

# The next two compile for a GPU on a machine without one. They install 4 GB.
$(VENV)/.cuda: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable ".[cuda13]"
	touch $@

test-cuda: $(VENV)/.cuda
	$(NO_GPU) $(BIN)/python -m pytest -q -n 2 -p tests.support.cross_compile $(TESTS)

bench-cuda: $(VENV)/.cuda
	$(NO_GPU) $(BIN)/python benchmarks/kernels.py
	$(NO_GPU) $(BIN)/python benchmarks/kernels.py --large

test-install:
	PYTHON=$(PYTHON) bash .ci/install-check

docs: $(VENV)/.installed
	$(BIN)/python docs/list_functions.py > docs/functions.md

# Any of torch, autograd, enzyme-ad and diffrax that is installed in the environment takes part too.
bench: $(VENV)/.installed
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/forms.py
	$(BIN)/python benchmarks/repeated.py
	$(BIN)/python benchmarks/tracing.py
	$(BIN)/python benchmarks/triangles.py
	$(BIN)/python benchmarks/by_hand.py
	$(BIN)/python benchmarks/sparse.py
	$(BIN)/python benchmarks/odes.py

fuzz: $(VENV)/.installed
	$(BIN)/python -m pytest -q -n 2 tests/system/test_whole_programs.py -k test_random_programs --programs $(PROGRAMS)
	$(BIN)/python -m pytest -q -n 2 -m exhaustive --exhaustive
	$(BIN)/python -m pytest -q tests/lowering/passes/test_vectorising.py -k test_random_nests --programs $(PROGRAMS)
	$(BIN)/python -m pytest -q -n 2 tests/system/test_python_programs.py \
	  tests/tracer/arrays/test_addresses.py -k test_generated --python-programs $(PYTHON_PROGRAMS)
	$(BIN)/python -m pytest -q -n 2 tests/system/test_python_programs.py -k test_no_change --changes $(CHANGES)
	$(BIN)/python -m pytest -q -n 2 tests/system tests/lowering/platforms/native --force-kernels \
	  -k "test_random_programs or test_generated_programs or test_random_regions" \
	  --programs $(KERNEL_PROGRAMS) --python-programs $(KERNEL_PROGRAMS)

# Under a cap of 12 GiB and half an hour.
stress: $(VENV)/.installed
	ulimit -d 12582912 && ulimit -t 1800 && $(BIN)/python -m pytest -q --scale 10 \
	  tests/system/test_stress.py tests/autodiff/interop/test_modules.py::test_damaged_input_never_crashes_the_process
