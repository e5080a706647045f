PYTHON ?= python3
BIN := .venv/bin
PULL_POLICY ?= IfNotPresent

# The tested FlashKDA wheel loads only on torch 2.11. `make setup TORCH=torch==X` picks another, and .venv keeps it.
INSTALLED_TORCH := $(shell cat .venv/.torch 2>/dev/null)
TORCH := $(or $(INSTALLED_TORCH),torch==$(if $(shell command -v nvidia-smi),2.11.0,2.13.0))
ifneq ($(TORCH),$(INSTALLED_TORCH))
.PHONY: .venv/.all .venv/.dev
endif

# uv writes no bytecode, so the first process to import a module must, or each later one compiles it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup setup-dev print-torch run test test-quick test-gpu test-cluster lint

setup: .venv/.all
setup-dev: .venv/.dev

# constraints.txt holds the versions that the tests ran with.
.venv/.all .venv/.dev: .venv/.%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python scripts/install.py '$(TORCH)' --editable '.[$*]'
	echo '$(TORCH)' >.venv/.torch
	touch $@ .venv/.all

print-torch:
	@echo '$(TORCH)'

run: setup
	@$(BIN)/kernelwatch run $(ARGS)

test: setup-dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder $(ARGS)

QUICK := settings judging alerts history/test_levels.py archive/test_formats.py worker/test_gates.py \
	worker/test_reference.py ops/test_definitions.py report/test_reports.py operators/test_pods.py test_docs.py test_layout.py

test-quick:
	$(MAKE) test ARGS='$(addprefix tests/,$(QUICK)) $(ARGS)'

# `make test` includes these. Without a GPU they are skipped.
test-gpu: setup-dev
	$(BIN)/pytest tests/gpu $(ARGS)

# Needs KUBECONFIG of a disposable cluster, IMAGE (the check image), and HOST_ADDRESS (this machine, from a pod).
test-cluster: setup-dev .venv/test-wheels
	KERNELWATCH_TEST_IMAGE='$(IMAGE)' KERNELWATCH_TEST_HOST='$(HOST_ADDRESS)' KERNELWATCH_TEST_PULL_POLICY='$(PULL_POLICY)' \
		$(BIN)/pytest -o addopts=--import-mode=importlib tests/cluster $(ARGS)

.venv/test-wheels: | .venv/.dev
	for version in 0.1.4 0.1.5; do $(BIN)/pip download --quiet --no-deps --dest $@.part comfy-kitchen==$$version || exit; done
	mv $@.part $@

lint: setup-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
