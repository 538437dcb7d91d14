#!/usr/bin/env bash
# Installs what is missing and runs every check. It needs Rust (by rustup), a C compiler and Python 3.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
tools=target/tools
if [ ! -x "$tools/bin/shellcheck" ]; then
    python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet --disable-pip-version-check --requirement scripts/requirements.txt
fi

cargo fmt --all --check
"$tools/bin/shellcheck" scripts/*.sh .ci/run
"$tools/bin/ruff" check --no-cache benches
"$tools/bin/ruff" format --no-cache --check benches
"$tools/bin/mypy" --strict --cache-dir target/mypy benches
cargo clippy --locked --workspace --all-targets -- --deny warnings
# This also runs the examples in the README and the docs.
cargo test --locked --workspace
