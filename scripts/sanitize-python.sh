#!/usr/bin/env bash
# Runs the soak test with the Python agent under AddressSanitizer. The shim and the native module are instrumented, and
# Python takes every object from the sanitizer's malloc, so reading an object that has died is an error.
# `make test-memory` calls this with the test environment's Python on the path.
set -euo pipefail
cd "$(dirname "$0")/.."

library() { "${CXX:-c++}" -print-file-name="$1"; }
host=$(rustc -vV | sed -n 's/^host: //p')
preload="$(library libasan.so):$(library libstdc++.so)"
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")/sanitize-python

# Rust's own sanitizer flag is not stable yet. It shares the C++ compiler's runtime, which is preloaded.
RUSTC_BOOTSTRAP=1 RUSTFLAGS="-Zsanitizer=address -Zexternal-clangrt -Cunsafe-allow-abi-mismatch=sanitizer" \
  PYO3_BUILD_EXTENSION_MODULE=1 CARGO_PROFILE_DEV_OPT_LEVEL=1 CARGO_TARGET_DIR="$target" \
  cargo build --quiet --target "$host" -p leaktop-python
rm -rf "$target/package"
mkdir "$target/package"
cp -r training/python/leaktop "$target/package/"
cp "$target/$host/debug/lib_native.so" "$target/package/leaktop/_native.abi3.so"

export PYTHONPATH="$target/package" PYTHONMALLOC=malloc LEAKTOP_CACHE="$target/cache"
export CXX="${CXX:-c++} -fsanitize=address -fno-omit-frame-pointer"
# libtorch keeps some memory for good, and only half of its containers' code is instrumented.
export ASAN_OPTIONS=detect_leaks=0:detect_container_overflow=0:verify_asan_link_order=0:protect_shadow_gap=0
LD_PRELOAD="$preload" pytest -m long tests/python/test_soak.py "$@"
