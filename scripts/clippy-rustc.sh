#!/usr/bin/env bash
# Compiles a crate with clippy's lints, all as errors. Cargo calls it in place of rustc for the workspace's crates.
# `cargo clippy` would go through every dependency a second time, which takes a third as long as all other checks.
exec clippy-driver "$@" --deny warnings
