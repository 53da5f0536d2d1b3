#!/usr/bin/env bash
# Usage: fuzz/run.sh SECONDS [TARGET]...    Fuzzes each target, or all of them, for that long.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

[[ ${1-} =~ ^[1-9][0-9]*$ ]] || { echo 'usage: fuzz/run.sh SECONDS [TARGET]...' >&2; exit 2; }
seconds=$1
shift
(($#)) || set -- fuzz/seeds/*
for target in "${@##*/}"; do
    [[ -d fuzz/seeds/$target ]] || { echo "there is no target $target; see fuzz/seeds" >&2; exit 2; }
done

# With --target, build scripts are not instrumented.
triple=$(rustc --print host-tuple)
flags=-Cpasses=sancov-module
for option in level=4 inline-8bit-counters pc-table trace-compares; do
    flags+=" -Cllvm-args=-sanitizer-coverage-$option"
done
RUSTFLAGS=$flags CARGO_PROFILE_DEV_OPT_LEVEL=1 \
    cargo build --package palisade-fuzz --bin fuzz --target "$triple" --target-dir target/fuzz

status=0
for target in "${@##*/}"; do
    work=target/fuzz/work/$target
    mkdir -p "$work/corpus"
    if PALISADE_FUZZ_TARGET=$target "target/fuzz/$triple/debug/fuzz" "$work/corpus" "fuzz/seeds/$target" \
        -max_total_time="$seconds" -timeout=10 -artifact_prefix="$work/" 2>"$work/log"; then
        echo "$target: $(tail -n 1 "$work/log")"
    else
        echo "$target: FAILED, see $work/log"
        status=1
    fi
done
exit $status
