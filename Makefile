PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/installed
DEV := .venv/installed-dev
PIP := $(BIN)/python -m pip install --constraint constraints.txt
ML_PYTHON := $(if $(wildcard $(READY)),$(BIN)/python,python3)

export AWS_EC2_METADATA_DISABLED := true
export MLFLOW_DISABLE_TELEMETRY := true

.PHONY: run install test test-faults test-gpu bench bench-gpu lint docs

run: $(READY)
	$(BIN)/clfq submit train --model cnn
	@echo 'To have clfq on your PATH: source $(BIN)/activate'

install: $(DEV)

$(READY): pyproject.toml constraints.txt .python-version
	@$(PYTHON) --version || { echo 'Install $(PYTHON), or name it: make PYTHON=/path/to/it'; exit 1; }
	@echo 'Installing into .venv. That takes some minutes, mostly for PyTorch.'
	@$(PYTHON) -m venv .venv
	@$(PIP) --editable .
	@touch $@

$(DEV): $(READY)
	$(PIP) --editable '.[dev]'
	@touch $@

# Two runs of about equal length. PATIENT has no short leases, so it can give way to the other.
PATIENT := tests/unit tests/ml tests/formats \
	$(patsubst %,tests/cluster/test_%.py,datasets main_job serving sweeps tables)
test: $(DEV)
	nice $(BIN)/pytest -q $(PATIENT) & \
	$(BIN)/pytest -q $(PATIENT:%=--ignore=%); status=$$?; wait $$! && exit $$status

test-faults: $(DEV)
	$(BIN)/pytest -m slow

# This and bench-gpu need only timm, Pillow and pytest: make test-gpu ML_PYTHON=/path/to/python
test-gpu: $(if $(filter $(BIN)/python,$(ML_PYTHON)),$(DEV))
	PYTHONPATH=core $(ML_PYTHON) -m pytest -m gpu --noconftest tests/ml/test_gpu.py

# make bench DATA=folder ARGS='predict --repeats 1'
bench: $(READY)
	$(BIN)/python benchmarks/run.py $(DATA) $(ARGS)

bench-gpu:
	PYTHONPATH=core $(ML_PYTHON) benchmarks/gpu.py $(ARGS)

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python docs/commands.py > docs/commands.md
