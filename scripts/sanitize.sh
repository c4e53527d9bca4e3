#!/usr/bin/env bash
# Runs the probe's tests under AddressSanitizer. The C++ is instrumented, and every allocation is the sanitizer's.
set -euo pipefail
cd "$(dirname "$0")/.."

library() { "${CXX:-c++}" -print-file-name="$1"; }
host=$(rustc -vV | sed -n 's/^host: //p')
# The sanitizer has to be loaded first, and needs the C++ library at once to follow exceptions.
preload="$(library libasan.so):$(library libstdc++.so)"

export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-target}/sanitize"
export CXXFLAGS="-fsanitize=address -fno-omit-frame-pointer"
export RUSTFLAGS="-C link-arg=$(library libasan.so)"
# libtorch keeps some memory for good, and only half of its containers' code is instrumented.
export ASAN_OPTIONS=detect_leaks=0:detect_container_overflow=0:verify_asan_link_order=0:protect_shadow_gap=0

# The sanitizer's allocator does not say how much heap is in use, which host growth is judged by.
cargo test --target "$host" --config "target.$host.runner = ['env', 'LD_PRELOAD=$preload']" --test probe -- --skip heap "$@"
