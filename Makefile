# make demo            convert, inspect and verify a sample model; STACK=reference|current chooses the stack
# make test            ruff, mypy and pytest on each stack that can be had; STACKS="reference current" insists
# make test-consumers  take exports through TFLite, ONNX, OpenCV and TensorFlow's own loaders
# make bench           time k2sm against its peers
# make env-reference   only create an environment under .envs/; likewise env-current and env-consumers
#
# The reference stack is Python 3.7 with TensorFlow 1.15, the current one Python 3.10 or later with TensorFlow 2.
# PYTEST_ARGS and BENCH_ARGS are passed on.

available = $(shell tools/find_python.sh $(1) >/dev/null && echo $(1))
STACK = $(or $(call available,reference),current)
STACKS = $(or $(strip $(call available,reference) $(call available,current)),$(error No stack can be had))
DEMO_EXPORT = build/shapes_savedmodel

MAKEFLAGS += --no-print-directory
.PHONY: demo test lint test-consumers bench run-demo run-tests
.PRECIOUS: .envs/%/installed
# Installs share k2sm.egg-info.
.NOTPARALLEL:

# Looking for a Python may install one, so only these two targets look, and pass on what they found.
demo:
	@$(MAKE) run-demo STACK=$(STACK)

test:
	@$(MAKE) run-tests STACKS="$(STACKS)"

run-demo:
	@echo "Using the $(STACK) stack."
	@$(MAKE) env-$(STACK)
	.envs/$(STACK)/bin/k2sm convert sample_models/shapes.h5 $(DEMO_EXPORT)
	.envs/$(STACK)/bin/k2sm inspect $(DEMO_EXPORT)
	.envs/$(STACK)/bin/k2sm verify sample_models/shapes.h5 $(DEMO_EXPORT)
	@echo "To use k2sm on your own models: . .envs/$(STACK)/bin/activate"

run-tests:
	@echo "Testing on: $(STACKS)."
	@$(MAKE) $(STACKS:%=env-%)
	@$(if $(filter current,$(STACKS)),$(MAKE) lint,echo "Skipping ruff and mypy, which run on the current stack.")
	@.envs/$(firstword $(STACKS))/bin/python tools/pytest_side_by_side.py $(STACKS:%=.envs/%) -- -q $(PYTEST_ARGS)

lint: env-current
	.envs/current/bin/ruff check
	.envs/current/bin/ruff format --check
	.envs/current/bin/mypy

test-consumers: env-consumers
	.envs/consumers/bin/python -m pytest -q tests/consumers $(PYTEST_ARGS)

bench: env-reference env-current
	.envs/current/bin/python benchmarks/run.py \
		--reference .envs/reference/bin/python --current .envs/current/bin/python $(BENCH_ARGS)

env-%: .envs/%/installed
	@:

# The marker is written last, so an install that fails or is interrupted starts again from nothing.
# Some builds of Python 3.7 ship a pip too old for an editable install; 24.0 is the last that runs there.
.envs/%/installed: setup.cfg
	@echo "Creating .envs/$*; TensorFlow takes a few minutes to install."
	@python=$$(tools/find_python.sh $(subst consumers,current,$*)) && rm -rf $(@D) && "$$python" -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet "pip>=22,<24.1; python_version < '3.8'"
	$(@D)/bin/python -m pip install --quiet --editable ".[test,$(if $(filter consumers,$*),consumers,lint)]"
	@touch $@
