# Every target makes the environment that it needs. `make clean` removes them all.

PYTHON ?= $(shell scripts/find-python 3.12 3.13 3.14 3.15 3.11)
PYTHON_311 ?= $(shell scripts/find-python 3.11)
EXTRAS ?=
ARGS ?=

BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
PINNED := --constraint requirements/constraints.txt
ORACLES := --no-deps --requirement requirements/oracles.txt
PYTEST := -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal
METADATA := setup.cfg pyproject.toml $(wildcard requirements/*.txt)

# The tests start many processes, and the side environments compile only what those import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-thorough test-kernels test-gpu test-huge test-python311 test-newest
.PHONY: train lint benchmark benchmark-gpu sanitize-gpu counters-gpu traffic clean

train: .venv/installed$(EXTRAS)
	$(BIN)/python train.py $(ARGS)

test: .venv/test-tools
	@$(BIN)/python -c 'import sys; sys.exit(sys.version_info < (3, 12))' || \
		echo "This is Python 3.11: the kernel tests need 3.12 or later, and will be skipped."
	$(BIN)/python $(PYTEST) -m "not (thorough or walkthrough or slow_kernel or huge or gpu)" $(ARGS)

# Most of their time goes to compiling, so they skip LLVM's optimiser. `make test` checks the
# arithmetic with it.
test-thorough test-kernels test-python311 test-newest: export JAX_DISABLE_MOST_OPTIMIZATIONS=1

test-thorough: .venv/test-tools
	$(BIN)/python $(PYTEST) -m thorough $(ARGS)

test-kernels: .venvs/kernels/installed
	.venvs/kernels/bin/python $(PYTEST) -m slow_kernel --require-kernels $(ARGS)
	.venvs/kernels/bin/python $(PYTEST) -m gpu --lower-only tests/kernels tests/ops tests/cells $(ARGS)

test-gpu: .venv/installedcuda .venv/installed$(EXTRAS) .venv/test-tools
	JAX_PLATFORMS=cuda,cpu $(BIN)/python -m pytest -m gpu $(ARGS)

test-huge: .venv/test-tools
	$(BIN)/python -m pytest -m huge $(ARGS)

# From a wheel, with the tests copied away so that they can't import the checkout.
test-python311:
	VERSIONS=lowest scripts/test-wheel "$(PYTHON_311)" .venvs/python311 $(ARGS)

test-newest:
	scripts/test-wheel "$(PYTHON)" .venvs/newest $(ARGS)

lint: .venv/lint-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/test-tools
	$(BIN)/python benchmarks/samu_scan.py
	$(BIN)/python benchmarks/rglru_cell.py
	$(BIN)/python benchmarks/griffin.py
	$(BIN)/python benchmarks/real_time.py
	$(BIN)/python benchmarks/ppo_speed.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/training_speed.py

traffic: .venvs/kernels/installed
	.venvs/kernels/bin/python benchmarks/traffic.py $(ARGS)

benchmark-gpu: .venv/installedcuda .venv/installed$(EXTRAS) .venv/test-tools
	$(BIN)/python benchmarks/gpu.py $(ARGS)

sanitize-gpu: .venv/installedcuda
	$(BIN)/python benchmarks/gpu_sanitizer.py

counters-gpu: .venv/installedcuda
	$(BIN)/python benchmarks/gpu_counters.py $(ARGS)

clean:
	rm -rf .venv .venvs .xla_cache build dist *.egg-info

$(BIN)/python .venvs/kernels/bin/python:
	@python="$(PYTHON)" && test -n "$$python" && echo "Making $(@:/bin/python=) with $$python" && \
		"$$python" -m venv $(@:/bin/python=)

.venv/installed: $(METADATA) | $(BIN)/python
	$(BIN)/python $(INSTALL) $(PINNED) --editable .
	@touch $@

.venv/installedcuda .venv/installedtriton: .venv/installed
	$(BIN)/python $(INSTALL) $(PINNED) --editable ".[$(@:.venv/installed%=%)]"
	@touch $@

.venv/test-tools: .venv/installed
	$(BIN)/python $(INSTALL) $(PINNED) --editable ".[test,browser,text,gymnax,gymnasium]"
	$(BIN)/python $(INSTALL) $(ORACLES)
	@touch $@

.venv/lint-tools: .venv/test-tools
	$(BIN)/python $(INSTALL) $(PINNED) mypy ruff
	@touch $@

# Apart from .venv, where a CUDA plugin with no driver would warn on every run.
.venvs/kernels/installed: $(METADATA) | .venvs/kernels/bin/python
	@$(@D)/bin/python -c 'import sys; sys.exit(sys.version_info < (3, 12))' || \
		{ echo "The kernel tests need Python 3.12 or later, and only 3.11 was found."; rm -r $(@D); exit 1; }
	$(@D)/bin/python $(INSTALL) --no-compile $(PINNED) --editable ".[test]" --requirement requirements/cuda-compiler.txt
	$(@D)/bin/python $(INSTALL) $(ORACLES)
	@touch $@
