#!/usr/bin/env bash
# Tries the wheel on the oldest and the newest Python and torch, and the crate on the oldest and the newest tch.
# `make test-versions` builds the wheel and calls this. Its arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
unset LIBTORCH LD_LIBRARY_PATH
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
tried=()

try_python() {
  local python=$1 torch=$2 own
  shift 2
  if ! "$python" -c '' 2>/dev/null; then
    echo "there is no $python, so python3 takes its place" >&2
    python=python3
  fi
  own=$("$python" scripts/environment.py python "$torch" test)
  "$own" -m pip install --quiet --no-deps --force-reinstall "$target"/dist/*manylinux_2_28*.whl
  "$own" -m leaktop.prepare
  PATH="${own%/*}:$PATH" "$own" -m pytest -n 2 -m "not ecosystem and not gpu and not long" "$@"
  tried+=("$("$own" --version) with torch $torch")
}

# A program that has chosen its tch adds leaktop, and finds its leak.
try_tch() {
  local tch=$1 torch=$2 crate
  crate=$(mktemp -d)
  mkdir "$crate/src"
  cp tests/install/main.rs "$crate/src/"
  cp tests/install/build.rs "$crate/"
  cat >"$crate/Cargo.toml" <<END
[package]
name = "own-crate"
edition = "2024"

[dependencies]
leaktop = { path = "$PWD" }
tch = "$tch"

[profile.dev.package.torch-sys]
debug = false
END
  LIBTORCH=$(python3 scripts/environment.py torch "$torch") LEAKTOP_FIX=auto LEAKTOP_REPORT="$crate/report.txt" \
    cargo run --quiet --manifest-path "$crate/Cargo.toml" --target-dir "$target/tch" </dev/null >/dev/null
  grep -A1 '^name = "tch"' "$crate/Cargo.lock" | grep -q "version = \"$tch\."
  grep -q "main.rs:$(grep -n 'The leak' tests/install/main.rs | cut -d: -f1).*: stopped" "$crate/report.txt"
  rm -r "$crate"
  tried+=("tch $tch with libtorch $torch")
}

try_python "${OLDEST_PYTHON:-python3.10}" 2.6.0 "$@"
try_python "${NEWEST_PYTHON:-python3.14}" 2.16.0 "$@"
try_tch 0.24 2.11.0
try_tch 0.27 2.15.0
printf 'ok %s\n' "${tried[@]}"
