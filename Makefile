# PYTHON=... and OLDEST_PYTHON=... name an interpreter to use in place of the search for these versions.
PYTHON_VERSION := $(shell cat .python-version)
OLDEST_VERSION := 3.10
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet
TOOLS := $(CURDIR)/.tools
# NVIDIA's tools, with which the tests check the GPU path without a GPU. Elsewhere those tests skip.
ifeq ($(shell uname -sm),Linux x86_64)
TEST_TOOLS := tools
endif
# What the station needs on a Jetson: everything but training.
CORE_TESTS := --ignore bench/tests/test_study.py \
	$(addprefix --ignore tests/,models export cli/test_training_commands.py inference/backends/test_tensorrt_api.py)

.PHONY: demo test lint model tools test-oldest test-arm test-systemd FORCE

demo: .venv/.station
	$(BIN)/unglint demo

test: .venv/.develop $(TEST_TOOLS)
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/.develop
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# JetPack 6's Python and NumPy.
test-oldest: .venv-oldest/.ready $(TEST_TOOLS)
	.venv-oldest/bin/pytest -n 2 --dist loadfile $(CORE_TESTS)

# Fuses and inspects on aarch64 under qemu. The script names what it needs.
test-arm: .venv/.station
	tests/arm/run.sh $(TOOLS)/arm

test-systemd: .venv/.station
	tests/systemd/run.sh

# Rebuild the bundled model, from simulated parts only.
model: .venv/.develop
	$(BIN)/python -m unglint.sim.training_set build/parts 300
	$(BIN)/unglint train build/parts -o build/model --steps 6000
	cp build/model/model.onnx unglint/inference/simulated.onnx

# These run every time, but change their target only when they create the environment.
.venv/pyvenv.cfg: FORCE
	@scripts/ensure_venv.sh .venv/.station $(PYTHON_VERSION) $(OLDEST_VERSION) PYTHON
.venv-oldest/pyvenv.cfg: FORCE
	@scripts/ensure_venv.sh .venv-oldest/.ready $(OLDEST_VERSION) $(OLDEST_VERSION) OLDEST_PYTHON

.venv/.station: pyproject.toml .venv/pyvenv.cfg
	$(PIP) -e .
	touch $@

# polanalyser asks for the OpenCV build that needs a display, which would overwrite the headless one.
.venv/.develop: .venv/.station
	$(PIP) -e '.[train,basler,test,lint]'
	$(PIP) --no-deps polanalyser==3.0.0
	touch $@

.venv-oldest/.ready: pyproject.toml jetson/constraints.txt .venv-oldest/pyvenv.cfg
	.venv-oldest/bin/pip install --quiet -c jetson/constraints.txt -e '.[basler,test]' onnx scipy matplotlib
	.venv-oldest/bin/pip install --quiet --no-deps polanalyser==3.0.0
	touch $@

# JetPack 6's compiler, the TensorRT bindings and a TensorRT that builds without a GPU (1.7 is the latest with bindings).
tools: $(TOOLS)/.done $(TOOLS)/tensorrt-10/python
$(TOOLS)/.done: FETCH := $(PIP) --no-deps --upgrade --target $(TOOLS)
$(TOOLS)/.done: .venv/pyvenv.cfg | .venv/.station
	$(FETCH)/cuda nvidia-cuda-nvcc-cu12==12.6.85 nvidia-cuda-runtime-cu12==12.6.77
	ln -sfn ../cuda_runtime/lib $(TOOLS)/cuda/nvidia/cuda_nvcc/lib64
	ln -sf libnvvm.so $(TOOLS)/cuda/nvidia/cuda_nvcc/nvvm/lib64/libnvvm.so.4
	$(FETCH)/tensorrt-11 'tensorrt-cu13-bindings==11.4.*'
	$(FETCH)/tensorrt-rtx 'tensorrt-rtx-cu13-libs==1.7.*' 'tensorrt-rtx-cu13-bindings==1.7.*'
	touch $@

# TensorRT 10 has no bindings for Python 3.14, nor has JetPack 6's 10.3 for 3.13. So the system's Python loads them,
# with a mypy of its own to generate their stubs.
TENSORRT_10_PYTHON ?= /usr/bin/python3
$(TOOLS)/tensorrt-10/python: | .venv/.station
	$(BIN)/pip --python $(TENSORRT_10_PYTHON) install --quiet --upgrade --target $(@D) mypy \
		'tensorrt-cu12-bindings==10.3.0; python_version < "3.13"' \
		'tensorrt-cu12-bindings==10.*; python_version == "3.13"'
	ln -sf $(TENSORRT_10_PYTHON) $@
