PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint gpu

demo: .venv/installed
	$(BIN)/nnspec check specs/lenet.toml
	$(BIN)/nnspec graph specs/lenet.toml -o diagrams/lenet.svg
	$(BIN)/nnspec train specs/lenet.toml --data mnist-sample

test: lint
	$(BIN)/pytest -q -n auto --maxprocesses 8

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# On a machine with a GPU: its tests, the side-by-side benchmark, and CIFAR-10 against the clock.
gpu: .venv/installed
	$(BIN)/pytest -q tests/lowering tests/runner
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	$(BIN)/python benchmarks/training.py --only tutorial lightning careful nnspec nnspec-graph
	$(BIN)/nnspec train cifar_fast --set train.precision=bf16 --set train.cuda_graph=true
