# Each target sets up all that it needs, in virtual environments inside this directory.
PYTHON ?= python3
PINNED = --quiet --constraint constraints.txt
INPUTS = pyproject.toml constraints.txt
# Debian keeps haproxy and nginx there, off an ordinary user's path.
export PATH := $(PATH):/usr/sbin

.PHONY: demo test lint interop bench clean

demo: .venv/.base
	.venv/bin/snakeline demo

test: .venv/.dev
	.venv/bin/pytest -m "not interop" $(ARGS)

lint: .venv/.dev
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

interop: .venv-peers/.dev
	scripts/need haproxy:haproxy curl:curl git:git
	.venv-peers/bin/pytest -m interop $(ARGS)

bench: .venv-peers/.dev
	scripts/need haproxy:haproxy nginx:nginx-light wrk:wrk
	.venv-peers/bin/python -m benchmarks $(ARGS)

clean:
	rm -rf .venv .venv-peers dist

.venv/.base: $(INPUTS)
	$(PYTHON) -m venv .venv
	.venv/bin/pip install $(PINNED) --editable .
	touch $@

.venv/.dev: .venv/.base
	.venv/bin/pip install $(PINNED) --editable ".[dev]"
	touch $@

# BentoML has an environment of its own, so that the other tests run without it.
.venv-peers/.dev: $(INPUTS)
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install $(PINNED) --editable ".[dev]" bentoml
	touch $@
