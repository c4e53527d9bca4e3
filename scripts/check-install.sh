#!/usr/bin/env bash
# Installs the last commit in each of the five ways, removes the checkout and the build, and runs what is left.
# `make test-install` calls this with LIBTORCH set and a Python that has torch.
set -euo pipefail
unset LD_LIBRARY_PATH

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet "$(dirname "$0")/.." "$work/checkout"
url="file://$work/checkout"
export CARGO_TARGET_DIR="$work/target"
cd "$work"

python_with_torch() {
  local torch_home
  torch_home=$(python -c 'import importlib.util as u, pathlib; print(pathlib.Path(u.find_spec("torch").origin).parents[1])')
  python -m venv "$1"
  echo "$torch_home" >"$(echo "$1"/lib/python*/site-packages)/torch.pth"
}

(cd checkout && cargo install --quiet --path . --root "$work/from-path")
cargo install --quiet --git "$url" leaktop --root from-git

cargo new --quiet --vcs none own-crate
cp checkout/tests/install/main.rs own-crate/src/
cp checkout/tests/install/build.rs own-crate/
(
  cd own-crate
  cargo add --quiet tch@0.27
  cargo add --quiet leaktop --git "$url"
  printf '\n[profile.release]\ndebug = "line-tables-only"\n' >>Cargo.toml
  # As in our own Cargo.toml, which saves minutes.
  printf '\n[profile.release.package.torch-sys]\ndebug = false\nopt-level = 0\n' >>Cargo.toml
  cargo install --quiet --path . --root .
)

python_with_torch from-wheel
python_with_torch from-pip-git
env -u LIBTORCH from-wheel/bin/pip wheel --quiet --no-deps ./checkout --wheel-dir wheels
from-wheel/bin/pip install --quiet wheels/*.whl
env -u LIBTORCH from-pip-git/bin/pip install --quiet "git+$url"

rm -rf checkout target
[[ -e $LIBTORCH/lib/libtorch_cuda.so ]] && has_cuda=true || has_cuda=false
unset LIBTORCH

# Runs a command with `--fix auto`, and expects its leak to be found on a line and stopped.
finds_and_fixes() {
  rm -f report.json
  LEAKTOP_FIX=auto LEAKTOP_REPORT=report.json "$@" </dev/null >stdout 2>stderr || { cat stderr; exit 1; }
  python - "$1" <<'END'
import json, sys
report = json.load(open("report.json"))
finding, fix = report["findings"][0], report["fixes"][0]
site = finding["sites"][0]
assert site["line"] and fix["outcome"] == "stopped", report
print(f"ok {sys.argv[1]}: {finding['kind']} at {site['file'].split('/')[-1]}:{site['line']}, stopped by {fix['fix']}")
END
}

for installed in from-path from-git from-wheel from-pip-git; do
  finds_and_fixes "$installed/bin/leaktop" demo --steps 150
done
finds_and_fixes own-crate/bin/own-crate | tee found
grep -q "main.rs:$(grep -n 'The leak' own-crate/src/main.rs | cut -d: -f1)," found
own-crate/bin/own-crate </dev/null 2>/dev/null | cmp - stdout
grep -q "with CUDA linked: $has_cuda" stdout
echo "all five ways of installing work"
