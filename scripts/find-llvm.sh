#!/usr/bin/env bash
# Prints the prefix of the newest LLVM that triton-san can be built with, or says what to install.
# usage: find-llvm.sh [PREFIX]    With a PREFIX, only that one is considered.
set -euo pipefail

has() { compgen -G "$1" >/dev/null; }

# Prints what keeps a prefix from serving, if anything does.
fault_of() (
    if ! { cd "$1" && version=$(bin/llvm-config --version); } 2>/dev/null; then
        echo "has no bin/llvm-config"
        return
    fi
    major=${version%%.*}
    runtimes=lib/clang/$major/lib
    if ((major < 19 || major > 22)); then
        echo "is LLVM $version"
        return
    fi
    missing=()
    [[ -x bin/clang++ ]] || missing+=("clang++")
    [[ -x bin/llvm-symbolizer ]] || missing+=("llvm-symbolizer")
    [[ -f $(bin/llvm-config --includedir)/llvm/IR/Module.h ]] || missing+=("the headers")
    bin/llvm-config --link-shared --libfiles &>/dev/null || missing+=("a shared libLLVM")
    for tool in asan tsan; do
        has "$runtimes/linux/libclang_rt.$tool-x86_64.so" || has "$runtimes/x86_64*/libclang_rt.$tool.so" ||
            missing+=("the shared $tool runtime")
    done
    printf -v list ', %s' "${missing[@]}"
    ((${#missing[@]} == 0)) || echo "lacks ${list#, }"
)

candidates=("$@")
if (($# == 0)); then
    for name in llvm-config-{22,21,20,19} llvm-config; do
        if prefix=$("$name" --prefix 2>/dev/null); then candidates+=("$prefix"); fi
    done
fi

faults=""
for prefix in "${candidates[@]}"; do
    fault=$(fault_of "$prefix")
    if [[ -z $fault ]]; then
        cd "$prefix" && pwd
        exit
    fi
    faults+="  $prefix $fault"$'\n'
done

cat >&2 <<END
triton-san needs LLVM 19 to 22, with clang and compiler-rt.
${faults}On Debian or Ubuntu: apt-get install clang-19 llvm-19-dev libclang-rt-19-dev
From conda-forge:    conda install -c conda-forge clangxx=22 llvmdev compiler-rt
END
exit 1
