# `make demo` and `make test` need Rust, a C++ compiler and Python 3. They find or install the rest.

PYTHON ?= python3
# The torch that the Python tests run against: make test-python TORCH=2.9.1
TORCH ?= 2.15.0

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.ONESHELL:
.SILENT:
.PHONY: demo build libtorch test test-rust test-python test-long test-ecosystem test-gpu test-memory test-install test-versions wheel bench lint

find_libtorch = LIBTORCH=$$($(PYTHON) scripts/environment.py libtorch); export LIBTORCH
find_python = python=$$($(PYTHON) scripts/environment.py python $(TORCH) $(1)); export PATH="$${python%/*}:$$PATH"

define install_package
$(call find_python,test $(1))
python -m pip install --quiet --no-build-isolation --no-deps --force-reinstall .
python -m leaktop.prepare
endef

# make demo ARGS="loss-sum --device cpu"
demo: build
	exec "$${CARGO_TARGET_DIR:-target}/release/leaktop" demo $(ARGS)

build:
	$(find_libtorch)
	cargo build --release

libtorch:
	$(PYTHON) scripts/environment.py libtorch

test: test-rust test-python

test-rust:
	$(find_libtorch)
	cargo test --workspace

test-python:
	$(install_package)
	pytest -n 2 -m "not ecosystem and not gpu and not long" $(ARGS)

# Soak tests, further seeds, and samples of large suites.
test-long:
	$(find_libtorch)
	LEAKTOP_TEST_SEEDS=3 cargo test --workspace --test probe scenarios::
	cargo test --workspace --test cli -- --ignored fix::
	$(install_package)
	pytest -n 2 -m long $(ARGS)

# Lightning, Hugging Face, torchmetrics and torch.compile. It downloads distilgpt2.
test-ecosystem:
	$(call install_package,ecosystem)
	pytest -m ecosystem $(ARGS)

# What only a real card can answer.
test-gpu:
	$(find_libtorch)
	cargo test --test probe -- --ignored cuda::
	$(call install_package,gpu)
	pytest -m gpu
	BENCH_GENERATIONS=2 python benches/overhead.py cuda

# The probe's tests, and the Python agent's soak test, under AddressSanitizer.
test-memory:
	$(find_libtorch)
	scripts/sanitize.sh
	$(install_package)
	scripts/sanitize-python.sh

test-install:
	$(find_libtorch)
	$(call find_python,test)
	scripts/check-install.sh

# For any Linux that torch's own wheels run on. Zig links against that older glibc.
wheel:
	$(call find_python,test wheel)
	maturin build --quiet --release --zig --compatibility manylinux_2_28 --out "$${CARGO_TARGET_DIR:-target}/dist"

# The oldest and the newest Python, torch and tch. It downloads three more torches.
test-versions: wheel
	scripts/check-versions.sh $(ARGS)

bench:
	$(find_libtorch)
	$(call install_package,bench)
	status=0
	python benches/overhead.py || status=1
	python benches/pauses.py || status=1
	cargo bench --workspace --no-fail-fast --bench '*' || status=1
	exit $$status

lint:
	$(find_libtorch)
	$(call find_python,test lint)
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	cargo clippy -p leaktop-python -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --no-deps -p leaktop
	ruff check
	ruff format --check
	mypy
	strict="-fsyntax-only -Wall -Wextra -Werror"
	$(CXX) $$strict -std=c++20 -isystem "$$LIBTORCH/include" training/probe/shim/shim.cpp benches/empty_callback.cpp
	$(CXX) $$strict tests/support/gpu-stand-in/*.cpp
	$(CC) $$strict tests/support/gpu-stand-in/*.c
