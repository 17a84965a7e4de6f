#!/usr/bin/env bash
# Installs the wheel in dist/ away from the checkout, and runs both examples with it.
# usage: check-wheel.sh                              beside the torch and Triton of .venv, with no program on PATH
#        check-wheel.sh --debian [REQUIREMENT...]    as root: in a new Debian 12 that has only Python, as another user
# A REQUIREMENT, such as torch==2.13.0, chooses among the dependencies' versions.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

wheel=$(compgen -G "$PWD/dist/triton_san-*.whl") || fail "there is no wheel in dist/: run ./build.sh wheel"
checkout=$PWD scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT
unset PYTHONPATH TRITON_SAN_NATIVE
export PIP_DISABLE_PIP_VERSION_CHECK=1

beside_the_checkout() {
    local python=$checkout/.venv/bin/python
    cp -r examples "$scratch"
    cd "$scratch"
    "$python" -m venv --without-pip venv
    "$python" -m pip --python venv/bin/python install -q --no-deps --no-index "$wheel"
    # Python adds these folders after the wheel's own, and reads no .pth file in them.
    "$python" -c 'import sys; print(*(entry for entry in sys.path if entry.endswith("site-packages")), sep="\n")' \
        >"$(echo venv/lib/python*/site-packages)/dependencies.pth"
    [[ $(venv/bin/triton-san explain data-race) == *"error[data-race]"* ]] || fail "the wheel lacks the manual"
    catches_examples env PATH="$scratch/venv/bin" TRITON_CACHE_DIR="$scratch/cache" triton-san
    say "The wheel caught both faults"
}

# Runs a command in the new Debian, as its user. The mounts end with the command.
as_user() {
    # shellcheck disable=SC2016
    unshare --mount sh -ec 'mount --rbind /proc "$0/proc"; mount --rbind /dev "$0/dev"; exec chroot --userspec=user:user "$0" "$@"' \
        "$scratch/root" env -i -C /home/user HOME=/home/user PATH=/home/user/venv/bin:/usr/bin "$@"
}

in_new_debian() {
    local root=$scratch/root program
    ((EUID == 0)) || fail "--debian needs root"
    have debootstrap || install_packages debootstrap
    say "Making a minimal Debian 12"
    debootstrap --variant=minbase --include=python3,python3-venv bookworm "$root" ${MIRROR:+"$MIRROR"} >/dev/null
    chroot "$root" useradd --create-home user
    for program in ld cc gcc clang llvm-symbolizer addr2line; do
        [[ ! -e $root/usr/bin/$program ]] || fail "the new Debian has $program"
    done
    # This machine's pip knows where its packages come from, so it fetches them.
    "${PYTHON:-python3}" -m pip download -q --python-version 3.11 --only-binary :all: --dest "$root/wheels" "$wheel" "$@"
    cp -r examples "$root/home/user"
    as_user python3 -m venv venv
    as_user pip install -q --no-compile --no-index --find-links /wheels "/wheels/${wheel##*/}"
    catches_examples as_user triton-san
    say "The wheel caught both faults in a new Debian, as user $(as_user id -u)"
}

case ${1-} in
"") beside_the_checkout ;;
--debian) in_new_debian "${@:2}" ;;
*) fail "unknown argument $1" ;;
esac
