# Each target sets up all that it needs, in virtual environments inside this directory.
PYTHON ?= python3
PINNED = --quiet --constraint constraints.txt
INPUTS = pyproject.toml constraints.txt
PEERS = .venv-peers/.dev .venv-triton/.done .venv-mlserver/.done .kubernetes/.done
CONDA ?= micromamba
# Debian keeps haproxy and nginx there, off an ordinary user's path.
export PATH := $(PATH):/usr/sbin

.PHONY: demo test lint interop packaging bench clean

demo: .venv/.base
	.venv/bin/snakeline demo

test: .venv/.dev
	.venv/bin/pytest $(addprefix --ignore=tests/,interop scenarios packaging) $(ARGS)

lint: .venv/.dev
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

interop: $(PEERS)
	scripts/need haproxy:haproxy nghttp:nghttp2-client curl:curl git:git ip:iproute2 openssl:openssl
	scripts/offline .venv-peers/bin/pytest tests/interop tests/scenarios $(ARGS)

# Apart from the other tests, since it needs the package index.
packaging: .venv/.dev
	.venv/bin/pytest tests/packaging $(ARGS)

bench: $(PEERS)
	scripts/need haproxy:haproxy nginx:nginx-light wrk:wrk ip:iproute2 openssl:openssl
	scripts/offline .venv-peers/bin/python -m benchmarks $(ARGS)

clean:
	rm -rf .venv .venv-* .kubernetes dist

.venv/.base: $(INPUTS)
	$(PYTHON) -m venv .venv
	.venv/bin/pip install $(PINNED) --editable .
	touch $@

.venv/.dev: .venv/.base
	.venv/bin/pip install $(PINNED) --editable ".[dev]"
	touch $@

# BentoML and Triton's clients are kept apart, so that the other tests run without them.
.venv-peers/.dev: $(INPUTS)
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install $(PINNED) --editable ".[dev]" bentoml "tritonclient[http,grpc]"
	touch $@

# With NumPy 2, this Triton's Python backend returns empty tensors.
.venv-triton/.done:
	$(PYTHON) -m venv .venv-triton
	.venv-triton/bin/pip install --quiet --no-deps nvidia-pytriton==0.7.0 numpy==1.26.4
	touch $@

.venv-mlserver/.done:
	$(PYTHON) -m venv .venv-mlserver
	.venv-mlserver/bin/pip install --quiet --constraint tests/interop/mlserver-constraints.txt mlserver
	touch $@

.kubernetes/.done:
	$(CONDA) create --quiet --yes --prefix "$(CURDIR)/.kubernetes" --channel conda-forge \
		kubernetes-server=1.34 kubernetes-client=1.34 etcd=3.4 kubernetes-helm
	touch $@
