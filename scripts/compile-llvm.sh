# shellcheck shell=bash
# `--llvm-source`: gets LLVM's source, and compiles the parts that triton-san uses. Every step resumes if interrupted.

# The oldest release that we support has the least code to compile.
LLVM_RELEASE=19.1.7 LLVM_COMMIT=cd708029e0b2869e80abe31ddb175f7c35361f90
LLVM_REPOSITORY=https://github.com/llvm/llvm-project
LLVM_FOLDERS=(llvm clang lld compiler-rt cmake third-party libunwind)
GIB_FOR_A_COMPILE=2 GIB_FOR_A_LINK=6

check_llvm_source() {
    local part major
    for part in llvm clang compiler-rt; do
        [[ -f $1/$part/CMakeLists.txt ]] || fail "$1 is not an llvm-project checkout: it has no $part/CMakeLists.txt"
    done
    major=$(sed -n 's/^ *set(LLVM_VERSION_MAJOR \([0-9]*\))/\1/p' "$1/cmake/Modules/LLVMVersion.cmake" 2>/dev/null) || true
    ((${major:-0} >= 19 && major <= 22)) || fail "$1 holds LLVM ${major:-18 or older}; triton-san needs 19 to 22"
}

# Unpacks the distribution's source package into $1. apt checks it against the archive's signed index. It works on a
# private copy of the machine's lists, so it needs no root.
llvm_source_from_distribution() (
    local file major apt=$1.apt
    have apt-get || return
    rm -rf "$apt/sources"
    mkdir -p "$apt"/{sources,lists/partial,cache} "$1" || return
    for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
        [[ ! -f $file ]] ||
            sed -E -e '/^deb-src\s/d' -e 's/^deb\s/deb-src /' -e 's/^Types:.*/Types: deb-src/' "$file" >"$apt/sources/${file##*/}"
    done
    local options=(-qq -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$apt/sources")
    options+=(-o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt/cache" -o "APT::Sandbox::User=$(id -un)")
    apt-get "${options[@]}" update &>/dev/null || true # a third party's repository may have no sources
    cd "$apt" || return
    for major in 19 20 21 22; do
        if apt-get "${options[@]}" source --download-only --only-source "llvm-toolchain-$major" &>/dev/null; then
            say "Unpacking the distribution's source of LLVM $major"
            tar -xf "llvm-toolchain-${major}_"*.orig.tar.*z -C "$1" --strip-components=1 --no-same-owner \
                --wildcards --no-wildcards-match-slash "${LLVM_FOLDERS[@]/#/*/}" && rm -rf "$apt"
            return
        fi
    done
    false
)

# Checks the release out into $1, and verifies it by its commit's hash.
llvm_source_from_repository() {
    have git || install_packages git ca-certificates
    say "Cloning LLVM $LLVM_RELEASE from $LLVM_REPOSITORY"
    rm -rf "$1"
    git -c advice.detachedHead=false clone -q --depth 1 --branch "llvmorg-$LLVM_RELEASE" "$LLVM_REPOSITORY" "$1" ||
        fail "neither the distribution nor $LLVM_REPOSITORY gave LLVM's source; name a checkout: --llvm-source DIR"
    [[ $(git -C "$1" rev-parse HEAD) == "$LLVM_COMMIT" ]] ||
        fail "the tag llvmorg-$LLVM_RELEASE in $LLVM_REPOSITORY is not the commit $LLVM_COMMIT"
}

# usage: download_llvm_source FOLDER    The folder appears only once it is whole.
download_llvm_source() {
    [[ ! -d $1 ]] || return 0
    say "Downloading LLVM's source"
    llvm_source_from_distribution "$1.partial" || llvm_source_from_repository "$1.partial"
    check_llvm_source "$1.partial"
    mv "$1.partial" "$1"
}

# usage: jobs_that_fit GIB_FOR_EACH
jobs_that_fit() {
    local bytes limit cores=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
    bytes=$(($(getconf _PHYS_PAGES) * $(getconf PAGE_SIZE)))
    limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null) || true
    [[ ! $limit =~ ^[0-9]+$ ]] || ((limit > bytes)) || bytes=$limit
    limit=$((bytes / ($1 << 30)))
    echo $((limit < 1 ? 1 : limit < cores ? limit : cores))
}

# usage: configure SOURCE OBJECTS OPTION...    Starts afresh if the objects are of another source.
configure() {
    grep -qsxF "CMAKE_HOME_DIRECTORY:INTERNAL=$1" "$2/CMakeCache.txt" || rm -rf "$2"
    mkdir -p "$2"
    cmake -S "$1" -B "$2" -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_MESSAGE=NEVER "${@:3}" &>"$2/configure.txt" || {
        cat "$2/configure.txt" >&2
        exit 1
    }
}

# usage: compile OBJECTS TARGET...    A terminal shows each step, and a log gets every hundredth.
compile() {
    local ninja=(env NINJA_STATUS='[%f/%t, %es] ' ninja -C "$1" -j "$(jobs_that_fit $GIB_FOR_A_COMPILE)" "${@:2}")
    if [[ -t 2 ]]; then "${ninja[@]}" >&2; else "${ninja[@]}" | sed -uE '/^\[[0-9]*00\//b; /^\[[0-9]+\//d' >&2; fi
}

# libLLVM has every component: with a list of them, clang and the tools would link a second copy of some.
compile_llvm_and_clang() {
    local objects=$2/llvm projects=clang options=()
    local targets=(LLVM llvm-headers llvm-config llvm-symbolizer opt FileCheck clang clang-resource-headers clang-format)
    # Where there is a clang, it compiles LLVM much sooner than GCC, and more so with precompiled headers.
    [[ ${CXX-} ]] || ! have clang++ || options+=(-DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++)
    ! have ccache || options+=(-DCMAKE_{C,CXX}_COMPILER_LAUNCHER=ccache)
    export CCACHE_SLOPPINESS=${CCACHE_SLOPPINESS-pch_defines,time_macros}
    ! have ld.lld || options+=(-DLLVM_USE_LINKER=lld)
    [[ ! -d $1/lld ]] || projects+=";lld"
    [[ ${command-} != wheel ]] || targets+=(lld llvm-objcopy llvm-strip)
    configure "$1/llvm" "$objects" -DCMAKE_INSTALL_PREFIX="$llvm" -DCMAKE_{C,CXX}_FLAGS_RELEASE="-O1 -DNDEBUG" \
        -DCMAKE_PROJECT_LLVM_INCLUDE="$PWD/cmake/QuickenLLVM.cmake" \
        -DLLVM_ENABLE_PROJECTS="$projects" -DLLVM_TARGETS_TO_BUILD=X86 -DLLVM_ENABLE_WARNINGS=OFF \
        -DLLVM_LINK_LLVM_DYLIB=ON -DCLANG_LINK_CLANG_DYLIB=OFF \
        -DLLVM_PARALLEL_LINK_JOBS="$(jobs_that_fit $GIB_FOR_A_LINK)" -DLLVM_INSTALL_UTILS=ON -DLLVM_APPEND_VC_REV=OFF \
        -DLLVM_INCLUDE_{TESTS,BENCHMARKS,EXAMPLES,DOCS}=OFF -DCLANG_ENABLE_{STATIC_ANALYZER,ARCMT}=OFF \
        -DLLVM_ENABLE_{LIBXML2,LIBEDIT,LIBPFM,BINDINGS,ZSTD}=OFF "${options[@]}"
    say "Compiling LLVM and clang from $1. This takes an hour or more on a few cores; the same command resumes it"
    compile "$objects" "${targets[@]/#/install-}"
    if [[ ${command-} == wheel ]]; then # it links LLVM and LLD in
        cp -u "$objects"/lib/lib{LLVM*,lldELF,lldCommon}.a "$llvm/lib"
        cp -ru "$1/lld/include/lld" "$llvm/include"
    fi
}

compile_sanitizer_runtimes() {
    local major
    major=$("$llvm/bin/llvm-config" --version)
    configure "$1/compiler-rt" "$2/compiler-rt" -DCMAKE_INSTALL_PREFIX="$llvm/lib/clang/${major%%.*}" \
        -DCMAKE_{C,ASM}_COMPILER="$llvm/bin/clang" -DCMAKE_CXX_COMPILER="$llvm/bin/clang++" \
        -DCMAKE_C_COMPILER_TARGET="$("$llvm/bin/llvm-config" --host-target)" -DLLVM_CMAKE_DIR="$2/llvm" \
        -DCOMPILER_RT_DEFAULT_TARGET_ONLY=ON -DCOMPILER_RT_SANITIZERS_TO_BUILD="asan;tsan" \
        -DCOMPILER_RT_BUILD_{BUILTINS,CRT,XRAY,LIBFUZZER,PROFILE,CTX_PROFILE,MEMPROF,ORC,GWP_ASAN}=OFF
    say "Compiling compiler-rt's ASan and TSan with that clang"
    compile "$2/compiler-rt" install-{asan,tsan}
}

# usage: llvm_from_source [CHECKOUT]    Sets $llvm to the prefix.
llvm_from_source() {
    local part work=$PWD/build/llvm-source source=${1-}
    llvm=$work/install
    have c++ || install_packages g++
    mkdir -p "$work"
    [[ $source ]] || download_llvm_source "${source:=$work/source}"
    compile_llvm_and_clang "$source" "$work"
    compile_sanitizer_runtimes "$source" "$work"
    for part in llvm lld compiler-rt; do # LLVM doesn't install them, and a wheel must carry them
        [[ ! -f $source/$part/LICENSE.TXT ]] ||
            install -D -m644 "$source/$part/LICENSE.TXT" "$llvm/share/licenses/$part/LICENSE.TXT"
    done
}
