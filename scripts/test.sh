#!/usr/bin/env bash
# What `./build.sh test` runs once it has set up. Every step runs, and the last line names those that failed.
# usage: test.sh LLVM_PREFIX TRITON_VERSION TORCH_VERSION
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

llvm=$1 triton=$2 torch=$3
OLDEST_TRITON=3.6.0 NEWEST_TRITON=3.9.0
failed=()

# A cache of this run's own, so that every kernel is really compiled.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export TRITON_CACHE_DIR=$scratch/cache TORCHINDUCTOR_CACHE_DIR=$scratch/inductor
unset PYTHONDONTWRITEBYTECODE # hundreds of processes import the same modules

step() {
    say "$*"
    "$@" || failed+=("$*")
}

# usage: put_first PACKAGE VERSION [PIP_OPTION...]    Puts that version ahead of .venv's, unless it is .venv's.
put_first() {
    local folder=$PWD/build/$1/$2
    if compgen -G ".venv/lib/python*/site-packages/$1-$2[.+]*dist-info" >/dev/null; then return; fi
    compgen -G "$folder/$1-$2[.+]*dist-info" >/dev/null ||
        python -m pip install -q --upgrade --target "$folder" "$1==$2" "${@:3}"
    export PYTHONPATH=$folder${PYTHONPATH:+:$PYTHONPATH}
}

use_triton() {
    unset PYTHONPATH
    say "On Triton $1 and torch $torch"
    put_first torch "$torch"
    # Another torch has brought the Triton that it asks for, which would hide .venv's.
    rm -rf "build/torch/$torch"/triton{,-*}
    put_first triton "$1" --no-deps
}

# usage: under_both_tools TRITON_VERSION TESTS...    The two run side by side, and their output is shown in turn.
under_both_tools() {
    local tool
    local -A jobs
    for tool in asan tsan; do
        triton-san "$tool" pytest -q -p no:cacheprovider --basetemp "$scratch/$tool" "${@:2}" &>"$scratch/$tool.log" &
        jobs[$tool]=$!
    done
    for tool in asan tsan; do
        say "triton-san $tool pytest ${*:2}"
        wait "${jobs[$tool]}" || failed+=("triton-san $tool pytest ${*:2} on Triton $1")
        cat "$scratch/$tool.log"
    done
}

packages=()
have gdb || packages+=(gdb)
have chromium || ! grep -qsx ID=debian /etc/os-release || packages+=(chromium) # Ubuntu's is a snap
[[ $llvm != /usr/lib/llvm-* || -x $llvm/bin/clang-format ]] || packages+=("clang-format-${llvm##*-}")
if ((${#packages[@]})) && can_install_packages; then install_packages "${packages[@]}"; fi

step ruff check --quiet
step ruff format --check --quiet
step mypy
step lint-imports --no-cache --no-logo
shopt -s globstar nullglob
if [[ -x $llvm/bin/clang-format ]]; then
    say clang-format
    "$llvm/bin/clang-format" --dry-run -Werror {llvm-passes,runtime}/**/*.{cpp,h} || failed+=(clang-format)
else
    say "Skipping the C++ format check: $llvm has no clang-format"
fi

use_triton "$triton"
step pytest -q -n "$(nproc)" --maxprocesses 8 --dist worksteal --ignore tests/kernels --ignore tests/cases tests
under_both_tools "$triton" tests/kernels
for version in "$OLDEST_TRITON" "$NEWEST_TRITON"; do
    if [[ $version != "$triton" ]]; then
        use_triton "$version"
        under_both_tools "$version" tests/kernels/test_{cases,patches}.py
    fi
done

if ((${#failed[@]})); then
    printf 'FAILED: %s\n' "${failed[@]}" >&2
    exit 1
fi
say "Everything passed"
