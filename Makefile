PYTHON ?= python3

.PHONY: demo test lint docs bench platforms proof-kills proof-schedules proof-manual proof-restarts proof-install

demo: .venv-demo/ready
	.venv-demo/bin/sagacity demo

# Many tests wait for a process or a clock, so two cores keep four workers busy.
# A file's tests go to one worker, which builds their shared fixtures once.
test: .venv/ready
	.venv/bin/python -m pytest -n 4 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo

docs: .venv/ready
	PATH="$(CURDIR)/.venv/bin:$$PATH" mkdocs build

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

platforms: .venv/ready
	.venv/bin/python -m tests.platforms $(ARGS)

proof-kills: .venv/ready
	SAGACITY_KILLS=1000 .venv/bin/python -m pytest -q -rP tests/proofs/test_kills.py tests/proofs/test_control_kills.py $(ARGS)

# Each of the two tests draws half of them.
proof-schedules: .venv/ready
	SAGACITY_SCHEDULES=100000 .venv/bin/python -m pytest -q -n auto --timeout 0 tests/testing/test_runtime_model.py $(ARGS)

proof-manual: .venv/ready
	.venv/bin/python -m pytest -q -n auto tests/proofs/released_manual.py $(ARGS)

proof-restarts: .venv/ready
	.venv/bin/python -m pytest -q -rP tests/proofs/billing_restarts.py $(ARGS)

proof-install:
	rm -rf dist && $(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir dist .
	set -e; for source in file://$$(ls $(CURDIR)/dist/*.whl) git+file://localhost$(CURDIR); do \
		folder=$$(mktemp -d); $(PYTHON) -m venv $$folder; \
		$$folder/bin/python -m pip install --quiet "sagacity[poker] @ $$source"; \
		(cd $$folder && bin/sagacity demo); rm -r $$folder; \
	done

.venv-demo/ready: EXTRAS = poker
.venv/ready: EXTRAS = dev
.venv-bench/ready: EXTRAS = bench

%/ready: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --no-compile --editable '.[$(EXTRAS)]'
	touch $@
