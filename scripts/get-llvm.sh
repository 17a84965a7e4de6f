# shellcheck shell=bash
# The ways to get a packaged LLVM. Each sets $llvm to its prefix.

llvm_from_distribution() {
    local major
    update_package_lists
    for major in 22 21 20 19; do
        if [[ $(apt-cache show "libclang-rt-$major-dev" 2>/dev/null) ]]; then
            install_packages "clang-$major" "llvm-$major-dev" "libclang-rt-$major-dev"
            llvm=/usr/lib/llvm-$major
            return
        fi
    done
    say "This distribution has no LLVM 19 to 22"
    llvm_from_conda
}

find_conda() { type -P micromamba || type -P mamba || type -P conda; }

# usage: install_from_conda FOLDER PACKAGE...
install_from_conda() {
    local conda
    llvm=$PWD/build/$1
    if scripts/find-llvm.sh "$llvm" &>/dev/null; then return; fi
    if ! conda=$(find_conda); then
        scripts/find-llvm.sh >/dev/null || true
        fail "to take LLVM from conda-forge, without root, put micromamba, mamba or conda on PATH"
    fi
    say "Installing LLVM from conda-forge into $llvm"
    rm -rf "$llvm"
    "$conda" create -qy -p "$llvm" --override-channels -c conda-forge 'clangxx>=19,<23' llvmdev compiler-rt "${@:2}" >&2
}

llvm_from_conda() { install_from_conda llvm-conda clang-format; }

llvm_for_wheel_from_conda() { install_from_conda llvm-wheel lld zlib zstd-static sysroot_linux-64=2.17; }
