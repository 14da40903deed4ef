# Each target builds .venv first; a machine needs only Python 3.11 or newer and make.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test check lab serve benchmark

demo: $(READY)
	$(BIN)/workbench demo demo

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile

check: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lab serve: $(READY)
	$(BIN)/workbench $@

benchmark: $(READY)
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/run.py $(ONLY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
