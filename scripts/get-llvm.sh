# shellcheck shell=bash
# The ways to get an LLVM. Each sets $llvm to its prefix.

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

check_llvm_source() {
    local part major
    for part in llvm clang compiler-rt; do
        [[ -f $1/$part/CMakeLists.txt ]] || fail "$1 is not an llvm-project checkout: it has no $part/CMakeLists.txt"
    done
    major=$(sed -n 's/^ *set(LLVM_VERSION_MAJOR \([0-9]*\))/\1/p' "$1/cmake/Modules/LLVMVersion.cmake" 2>/dev/null) || true
    ((${major:-0} >= 19 && major <= 22)) || fail "$1 holds LLVM ${major:-18 or older}; triton-san needs 19 to 22"
}

llvm_from_source() {
    local part projects=clang
    have c++ || install_packages g++
    [[ ${command-} != wheel ]] || projects+=";lld"
    llvm=$PWD/build/llvm-source/install
    say "Compiling LLVM, clang and compiler-rt from $1, which can take hours"
    # The runtimes for 32 bits would need libraries that few machines have.
    cmake -S "$1/llvm" -B build/llvm-source/objects -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX="$llvm" \
        -DLLVM_ENABLE_PROJECTS="$projects" -DLLVM_ENABLE_RUNTIMES=compiler-rt -DCOMPILER_RT_DEFAULT_TARGET_ONLY=ON \
        -DLLVM_TARGETS_TO_BUILD=X86 -DLLVM_LINK_LLVM_DYLIB=ON -DLLVM_INSTALL_UTILS=ON \
        -DLLVM_INCLUDE_TESTS=OFF -DLLVM_INCLUDE_BENCHMARKS=OFF
    cmake --build build/llvm-source/objects --target install
    for part in llvm lld compiler-rt; do # LLVM doesn't install them, and a wheel must carry them
        [[ ! -f $1/$part/LICENSE.TXT ]] || install -D -m644 "$1/$part/LICENSE.TXT" "$llvm/share/licenses/$part/LICENSE.TXT"
    done
}
