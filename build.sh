#!/usr/bin/env bash
# Sets up triton-san in this checkout: an LLVM, .venv, and the C++ parts.
set -euo pipefail

# CUDA builds of this torch ask for this Triton, which also still has block pointers.
TORCH=2.13.0 TRITON=3.7.1

usage() {
    cat <<END
usage: ./build.sh [OPTION...] [demo | test | wheel]

With no command it only sets up.

  demo               show a buffer overflow and a data race being caught
  test               run lint, types and tests
  wheel              make a wheel in dist/ that needs no LLVM, and set up nothing else

  --llvm PREFIX      use the LLVM 19 to 22 that is installed there
  --llvm-conda       take LLVM from conda-forge, which needs no root
  --llvm-source [DIR]
                     compile LLVM, clang and compiler-rt, from the llvm-project checkout in DIR
                     or else from source that it downloads
  --triton VERSION   test on this Triton instead of $TRITON
  --torch VERSION    test on this torch instead of $TORCH

The choice of LLVM is remembered. PYTHON names the interpreter that .venv is made from.
END
}

root=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
source "$root/scripts/common.sh"
source "$root/scripts/get-llvm.sh"
source "$root/scripts/compile-llvm.sh"

command="" llvm_option="" llvm_path="" tested_triton=$TRITON tested_torch=$TORCH
while (($#)); do
    case $1 in
    demo | test | wheel) command=$1 ;;
    --llvm-conda) llvm_option=$1 ;;
    --llvm | --llvm-source)
        if [[ $1 == --llvm-source && ${2-} =~ ^(|demo|test|wheel|-.*)$ ]]; then
            llvm_option=$1 llvm_path=""
            shift
            continue
        fi
        [[ -d ${2-} ]] || fail "$1 needs a directory${2:+, and $2 is not one}"
        llvm_option=$1 llvm_path=$(realpath "$2")
        shift
        ;;
    --triton)
        [[ ${2-} =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]] || fail "--triton needs a version such as $TRITON"
        tested_triton=$2
        shift
        ;;
    --torch)
        [[ ${2-} =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]] || fail "--torch needs a version such as $TORCH"
        tested_torch=$2
        shift
        ;;
    -h | --help)
        usage
        exit
        ;;
    *) fail "unknown argument $1; see ./build.sh --help" ;;
    esac
    shift
done

python=${PYTHON:-python3}

require_python() {
    "$python" -c 'import ensurepip' 2>/dev/null || install_packages python3 python3-venv
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        fail "triton-san needs Python 3.10 or newer; name one with PYTHON=..."
}

set_up_python() {
    local project=. options=() wanted
    if ! .venv/bin/python -c 'import pip' 2>/dev/null; then
        require_python
        say "Making .venv"
        "$python" -m venv --clear .venv
    fi
    wanted=$(echo "$PWD $TORCH $TRITON" | cat - pyproject.toml | sha256sum)
    # The tests write the bytecode of the few modules that they import.
    [[ $command != test ]] || project='.[test]' options=(--no-compile)
    if ! grep -qsxF "$wanted $project" .venv/installed.txt; then
        say "Installing torch $TORCH, Triton $TRITON and the other Python packages"
        # The C++ is built below instead, where a second build is incremental.
        SKBUILD_WHEEL_CMAKE=false SKBUILD_EDITABLE_MODE=inplace .venv/bin/python -m pip install -q "${options[@]}" \
            "torch==$TORCH" "triton==$TRITON" --editable "$project"
        # The plain path in this file is enough. Its import hook would make pytest warn in every suite.
        sed -i '/^import /d' .venv/lib/python*/site-packages/_*triton_san*.pth
        printf '%s\n' "$wanted ." "$wanted $project" >.venv/installed.txt
    fi
    PATH=$PWD/.venv/bin:$PATH
    if ! have ninja || [[ ! $(cmake --version 2>/dev/null) =~ version\ (3\.[2-9][0-9]|[4-9]) ]]; then
        python -m pip install -q cmake ninja
        hash -r
    fi
}

set_up_llvm() {
    case $llvm_option in
    --llvm) llvm=$llvm_path ;;
    --llvm-conda) llvm_from_conda ;;
    --llvm-source) llvm_from_source "$llvm_path" ;;
    *)
        llvm=${TRITON_SAN_LLVM-}
        [[ $llvm ]] || llvm=$(scripts/find-llvm.sh "${previous_llvm:-none}" 2>/dev/null || scripts/find-llvm.sh 2>/dev/null) ||
            if can_install_packages; then llvm_from_distribution; else llvm_from_conda; fi
        ;;
    esac
    llvm=$(scripts/find-llvm.sh "$llvm")
}

build_native() {
    local options=(-DTRITON_SAN_LLVM="$llvm" -DCMAKE_INSTALL_PREFIX="$PWD/python" -DCMAKE_INSTALL_MESSAGE=NEVER)
    options+=(-DPython_EXECUTABLE="$PWD/.venv/bin/python")
    [[ $command != test ]] || options+=(-DTRITON_SAN_WERROR=ON)
    # CMake can change neither its compiler nor its directory.
    if [[ $llvm != "$previous_llvm" ]] || ! grep -qsxF "CMAKE_HOME_DIRECTORY:INTERNAL=$PWD" build/native/CMakeCache.txt; then
        rm -rf build/native python/triton_san/native
    fi
    say "Building with the LLVM in $llvm"
    cmake -S . -B build/native -G Ninja "${options[@]}" >/dev/null
    ninja -C build/native ${CMAKE_BUILD_PARALLEL_LEVEL:+-j "$CMAKE_BUILD_PARALLEL_LEVEL"} install >build/native/log.txt || {
        cat build/native/log.txt >&2
        exit 1
    }
    python -m compileall -q python/triton_san # as pip does, for a Python that may not write bytecode itself
}

cd "$root"
export PIP_DISABLE_PIP_VERSION_CHECK=1
[[ $(uname -sm) == "Linux x86_64" ]] || fail "triton-san runs on x86-64 Linux only"
[[ $llvm_option != --llvm ]] || scripts/find-llvm.sh "$llvm_path" >/dev/null
[[ $llvm_option != --llvm-source || ! $llvm_path ]] || check_llvm_source "$llvm_path"
previous_llvm=$(sed -n 2p build/native/llvm.txt 2>/dev/null) || true

if [[ $command == wheel ]]; then
    require_python
    # conda-forge's LLVM is built for an older glibc than any distribution's, and so its wheel serves more machines.
    [[ $llvm_option || ${TRITON_SAN_LLVM-} ]] || ! find_conda >/dev/null || llvm_option=--llvm-conda
    [[ $llvm_option != --llvm-source ]] || { have cmake && have ninja; } || install_packages cmake ninja-build
    if [[ $llvm_option == --llvm-conda ]]; then llvm_for_wheel_from_conda; else set_up_llvm; fi
    exec scripts/build-wheel.sh "$llvm"
fi

set_up_python
set_up_llvm
build_native

case $command in
demo)
    catches_examples triton-san
    say "Both faults were caught. Next: .venv/bin/triton-san asan python YOUR_PROGRAM.py"
    ;;
test) exec scripts/test.sh "$llvm" "$tested_triton" "$tested_torch" ;;
*) say "Ready: .venv/bin/triton-san asan python YOUR_PROGRAM.py" ;;
esac
