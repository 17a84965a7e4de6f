#!/usr/bin/env bash
# What `./build.sh wheel` runs once it has an LLVM. It leaves one self-contained wheel in dist/.
# usage: build-wheel.sh LLVM_PREFIX
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

llvm=$(scripts/find-llvm.sh "$1")
work=$PWD/build/wheel
LARGEST_BYTES=100000000

gather_licences() {
    local package folder
    mkdir "$work/licences"
    if [[ -d $llvm/conda-meta ]]; then
        for package in llvmdev lld compiler-rt zlib zstd-static; do
            folder=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$llvm/conda-meta/$package"-[0-9]*.json)
            cp -rL "$folder/info/licenses" "$work/licences/$package" ||
                fail "conda's cache no longer has the licence of $package: remove $llvm, and build again"
        done
        cp -rL "$llvm/share/licenses/libstdc++" "$work/licences"
        return
    fi
    for package in zlib1g-dev libzstd-dev libstdc++6; do
        install -D -m644 "/usr/share/doc/$package/copyright" "$work/licences/$package/copyright"
    done
    cp /usr/share/common-licenses/Apache-2.0 "$work/licences"
    if [[ $llvm == /usr/lib/llvm-* ]]; then
        install -D -m644 "/usr/share/doc/${llvm##*/}/copyright" "$work/licences/llvm/copyright"
    else
        cp -rL "$llvm"/share/licenses/{llvm,lld,compiler-rt} "$work/licences" ||
            fail "put the LICENSE.TXT of llvm, lld and compiler-rt each in its folder of $llvm/share/licenses"
    fi
}

if [[ ! -d $llvm/conda-meta ]]; then
    packages=(zlib1g-dev libzstd-dev)
    [[ $llvm != /usr/lib/llvm-* ]] || packages+=("lld-${llvm##*-}" "liblld-${llvm##*-}-dev")
    dpkg-query -L "${packages[@]}" &>/dev/null || install_packages "${packages[@]}"
fi
for part in bin/ld.lld bin/llvm-strip lib/liblldELF.a lib/libLLVMCore.a; do
    [[ -e $llvm/$part ]] || fail "a wheel needs LLD and LLVM's static libraries, and $llvm has no $part"
done

# CMake can change neither its compiler nor its directory.
[[ $(cat "$work/built-with.txt" 2>/dev/null) == "$PWD $llvm" ]] || rm -rf "$work"
rm -rf "$work/licences" "$work/plain"
mkdir -p "$work" dist
echo "$PWD $llvm" >"$work/built-with.txt"
gather_licences
PATH=$work/tools/bin:$PATH
if [[ ! -x $work/tools/bin/auditwheel ]]; then
    "${PYTHON:-python3}" -m venv --clear "$work/tools"
    python -m pip install -q --no-compile 'auditwheel>=6.4' patchelf 'scikit-build-core>=0.11' cmake ninja
fi

say "Building a wheel with the LLVM in $llvm"
TRITON_SAN_LLVM=$llvm python -m pip wheel -q --no-deps --no-build-isolation --wheel-dir "$work/plain" . \
    --config-settings={build-dir="$work/native",cmake.define.TRITON_SAN_BUNDLE=ON,cmake.define.TRITON_SAN_LICENCES="$work/licences"}
rm -f dist/triton_san-*.whl
auditwheel repair --wheel-dir dist "$work"/plain/*.whl &>"$work/auditwheel.txt" || {
    cat "$work/auditwheel.txt" >&2
    exit 1
}
wheel=$(echo dist/triton_san-*.whl)
bytes=$(stat -c %s "$wheel")
((bytes < LARGEST_BYTES)) || fail "$wheel has $bytes bytes, and the limit is $LARGEST_BYTES"
say "Made $wheel, of $((bytes / 1000000)) MB"
