# Sourced by `run` and `lint`: the workspace's versions and target directory, so that what it built is used again.
# shellcheck shell=bash
cd "$(dirname "$0")" || exit
cp ../Cargo.lock .
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/../target}
