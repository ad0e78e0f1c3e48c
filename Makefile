PYTHON ?= python3

.PHONY: demo test lint bench

demo: .venv-demo/ready
	.venv-demo/bin/sagacity demo

test: .venv/ready
	.venv/bin/python -m pytest -n auto --maxprocesses 4 $(ARGS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

.venv-demo/ready: EXTRAS = poker
.venv/ready: EXTRAS = dev
.venv-bench/ready: EXTRAS = bench,otlp,poker

%/ready: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@
