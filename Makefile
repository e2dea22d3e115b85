PINNED := $(shell cat .python-version)
SEED ?= 0
JOBS ?= 2
comma := ,

# Run outside the clone, so that pyenv does not require the version in .python-version.
locate = $(shell cd / && $(1) -c 'import sys; print(sys.executable)' 2>/dev/null)
PINNED_PYTHON := $(or $(call locate,python$(PINNED)),$(shell python$(PINNED) -c 'import sys; print(sys.executable)' 2>/dev/null))

# The demo takes any supported Python: `make demo PYTHON=python3.15`. By default it shares the
# tests' environment, so that torch is installed once.
PYTHON ?= $(or $(PINNED_PYTHON),$(call locate,python3))
DEMO_VERSION := $(shell $(PYTHON) -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)
DEMO_VENV := $(if $(filter $(PINNED),$(DEMO_VERSION)),.venv,.venv-$(DEMO_VERSION))

.PHONY: demo test test-gpu lint docs

demo: $(DEMO_VENV)/.core
	rm -rf work_dirs/demo
	$(DEMO_VENV)/bin/mmsafas synth work_dirs/demo/data --seed $(SEED)
	$(DEMO_VENV)/bin/mmsafas train configs/safas_demo.py --data-root work_dirs/demo/data \
		--work-dir work_dirs/demo/run --seed $(SEED)

# worksteal gives each process consecutive tests, so that few fixtures are built twice.
test: .venv/.dev
	.venv/bin/pytest --numprocesses $(JOBS) --dist worksteal

test-gpu: .venv/.dev
	MMSAFAS_TEST_GPU=1 .venv/bin/pytest --numprocesses $(JOBS) tests/gpu

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# A full build, because an incremental one would not repeat the warnings of unchanged pages.
docs: .venv/.dev
	.venv/bin/sphinx-build --fail-on-warning --fresh-env --quiet docs build/docs

# $(call install,PYTHON,REQUIREMENT) installs into the target's directory, and first recreates the
# environment if its Python version differs.
# Slim Linux images lack the libGL that opencv-python links; the headless build needs none.
define install
	[ "$$($(@D)/bin/python -V 2>&1)" = "$$($(1) -V)" ] || $(1) -m venv --clear $(@D)
	$(@D)/bin/pip install -e '$(2)'
	$(@D)/bin/python -c 'import cv2' || $(@D)/bin/pip install --force-reinstall --no-deps opencv-python-headless
	touch $(@D)/.core $@
endef

$(DEMO_VENV)/.core: pyproject.toml setup.py .python-version
	$(if $(shell $(PYTHON) -c 'import sys; sys.version_info < ($(subst .,$(comma),$(PINNED))) or print(1)' 2>/dev/null),,$(error mmsafas needs Python $(PINNED) or later: install it, or name it as in `make demo PYTHON=/path/to/python`))
	$(call install,$(PYTHON),.)

.venv/.dev: pyproject.toml setup.py .python-version
	$(if $(PINNED_PYTHON),,$(error The tests need python$(PINNED) on the PATH, since onnxruntime has no later build: `uv python install $(PINNED)` or `pyenv install $(PINNED)` gets it))
	$(call install,$(PINNED_PYTHON),.[dev])
