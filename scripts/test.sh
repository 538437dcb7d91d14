#!/usr/bin/env bash
# Installs what is missing and runs every check. It needs Rust (by rustup), a C compiler and Python 3.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install-tools.sh
tools=target/tools
jackson=${JACKSON:-/usr/share/java/jackson-core.jar}
PATH=$PWD/$tools/bin:$PATH:/usr/sbin

cargo fmt --all --check
# The README's `cargo run` names no program. Its test has the built one stand in, which saves a second build.
cargo metadata --locked --no-deps --format-version 1 | grep '"default_run":"cep"' >/dev/null
"$tools/bin/shellcheck" scripts/*.sh .ci/run
python_code=(benches examples cep-cli/tests/*.py)
"$tools/bin/ruff" check --no-cache --config benches/ruff.toml "${python_code[@]}"
"$tools/bin/ruff" format --no-cache --config benches/ruff.toml --check "${python_code[@]}"
"$tools/bin/mypy" --strict --cache-dir target/mypy "${python_code[@]}"
"$tools/node_modules/.bin/biome" ci --error-on-warnings --colors=off
"$tools/node_modules/.bin/tsc" --noEmit --allowJs --checkJs --strict --target es2022 cep-dist/src/service/web/console/console.js
checkstyle -c benches/peers/checkstyle.xml benches/peers
cppcheck --quiet --error-exitcode=1 --enable=warning,style,performance --std=c++17 benches/peers/*.cpp
flink=("$tools"/lib/python3*/site-packages/pyflink/lib)
javac --release 17 -Xlint:all -Werror -proc:none -cp "$jackson:${flink[0]}/*" -d target/java benches/peers/*.java
RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --no-deps --lib
# One build serves both clippy and the tests.
export RUSTC_WORKSPACE_WRAPPER=$PWD/scripts/clippy-rustc.sh
# The README's first command builds this, and the next is for the edge.
cargo check --locked --no-default-features
cargo check --locked --no-default-features --features serve
cargo build --locked --workspace --all-targets
# This also runs the examples in the README and the docs. The ignored tests are those that need other programs.
cargo test --locked --workspace -- --include-ignored
PATH="${CARGO_TARGET_DIR:-$PWD/target}/debug:$PATH" "$tools/bin/python" -B -m pytest --quiet -p no:cacheprovider \
    -o asyncio_default_fixture_loop_scope=function cep-cli/tests/lsp_client.py
