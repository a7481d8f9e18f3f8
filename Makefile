# make demo              convert, inspect and verify a sample model; STACK=reference|current chooses the stack
# make test              lint, and pytest on each stack that can be had; STACKS="reference current" insists
# make test-tensorflows  install beside TensorFlow 2.10, 2.15 and 2.19, and convert the fixtures there
# make test-platforms    resolve the requirements for macOS, Windows and Linux on Arm
# make test-pythons      install from the git URL on each Python from 3.7 to 3.14, and convert a sample
# make test-consumers    take exports through other runtimes and loaders, and test --format onnx and tflite
# make test-packages     convert models of keras_hub, transformers and other packages
# make test-windows      test with Windows's own Python and TensorFlow, under Wine
# make test-old-keras    test --python against environments of old Keras releases
# make bench             time k2sm against its peers
# make env-reference     only create an environment under .envs/; likewise env-current and env-consumers
#
# The reference stack is Python 3.7 with TensorFlow 1.15. The current one is the newest of Python 3.10 to 3.14, with
# the TensorFlow 2 that plain pip resolves.
# PYTEST_ARGS and BENCH_ARGS are passed on.

available = $(shell tools/find_python.sh $(1) >/dev/null && echo $(1))
STACK = $(or $(call available,reference),current)
STACKS = $(or $(strip $(call available,reference) $(call available,current)),$(error No stack can be had))
UV = .envs/current/bin/uv
DEMO_EXPORT = build/shapes_savedmodel

MAKEFLAGS += --no-print-directory
.PHONY: demo test lint bench run-demo run-tests
.PHONY: test-tensorflows test-platforms test-pythons test-consumers test-packages test-windows test-old-keras
.PRECIOUS: .envs/%/installed .envs/keras-%-packages/installed .envs/tensorflow-%/installed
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
	@$(if $(filter current,$(STACKS)),$(MAKE) lint,echo "Skipping lint, which runs on the current stack.")
	@.envs/$(firstword $(STACKS))/bin/python tools/pytest_side_by_side.py $(STACKS:%=.envs/%) -- -q $(PYTEST_ARGS)

lint: env-current
	.envs/current/bin/ruff check
	.envs/current/bin/ruff format --check
	.envs/current/bin/mypy
	.envs/current/bin/lint-imports

BESIDE = tensorflow-2.10 tensorflow-2.15 tensorflow-2.19
test-tensorflows: $(BESIDE:%=env-%)
	@.envs/current/bin/python tools/pytest_side_by_side.py $(BESIDE:%=.envs/%) -- \
		-q tests/test_fixtures.py tests/stack/test_kits.py $(PYTEST_ARGS)

test-platforms: env-current
	UV=$(UV) tools/resolve_platforms.sh

test-pythons:
	tools/test_pythons.sh

test-consumers: env-consumers env-reference-onnx
	.envs/consumers/bin/python -m pytest -q tests/consumers tests/formats $(PYTEST_ARGS)
	.envs/reference-onnx/bin/python -m pytest -q tests/formats/test_writing_formats.py $(PYTEST_ARGS)

test-packages: env-keras-2-packages env-keras-3-packages
	@.envs/current/bin/python tools/pytest_side_by_side.py .envs/keras-2-packages .envs/keras-3-packages -- \
		-q tests/packages $(PYTEST_ARGS)

test-windows:
	tools/test_windows.sh

test-old-keras:
	tools/test_old_keras.sh

bench: env-reference env-current
	.envs/current/bin/python benchmarks/run.py \
		--reference .envs/reference/bin/python --current .envs/current/bin/python $(BENCH_ARGS)

env-%: .envs/%/installed
	@:

# The marker is written last, so an install that fails or is interrupted starts again from nothing.
# Some builds of Python 3.7 ship a pip too old for an editable install; 24.0 is the last that runs there.
.envs/%/installed: setup.cfg
	@echo "Creating .envs/$*; TensorFlow takes a few minutes to install."
	@python=$$(tools/find_python.sh $*) && rm -rf $(@D) && "$$python" -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet "pip>=22,<24.1; python_version < '3.8'"
	$(@D)/bin/python -m pip install --quiet --editable ".[test,lint]"
	@touch $@

.envs/consumers/installed: .envs/current/installed
	$(UV) venv --quiet --clear --python .envs/current/bin/python $(@D)
	$(UV) pip install --quiet --python $(@D) --editable ".[test,consumers,onnx,tflite]"
	@touch $@

.envs/reference-onnx/installed: .envs/current/installed
	$(UV) venv --quiet --clear --python "$$(tools/find_python.sh reference)" $(@D)
	$(UV) pip install --quiet --python $(@D) --editable ".[test,onnx]"
	@touch $@

.envs/keras-%-packages/installed: .envs/current/installed tests/packages/keras-%.txt
	$(UV) venv --quiet --clear --python "$$(tools/find_python.sh 3.11)" $(@D)
	$(UV) pip install --quiet --compile-bytecode --python $(@D) --editable ".[test]" -r tests/packages/keras-$*.txt
	@touch $@

.envs/tensorflow-%/installed: .envs/current/installed tools/install_beside.sh
	UV=$(UV) tools/install_beside.sh $* $(@D)
	@touch $@
