#!/usr/bin/env bash
# Installs a wheel of this checkout, and its last commit by `pip install git+file://`, each in a new
# environment elsewhere, and runs both examples with each.
# usage: check-install.sh [REQUIREMENT...]    such as torch==2.13.0, to choose among the dependencies' versions
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

checkout=$PWD scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH TRITON_SAN_NATIVE
export PIP_DISABLE_PIP_VERSION_CHECK=1 TRITON_CACHE_DIR=$scratch/cache
cp -r examples "$scratch"
cd "$scratch"

for way in wheel git; do
    say "Installing from $way"
    "${PYTHON:-python3}" -m venv "$way"
    origin=git+file://${checkout// /%20}
    if [[ $way == wheel ]]; then
        "$way/bin/pip" wheel -q --no-deps "$checkout"
        origin=$(echo "$PWD"/triton_san-*.whl)
    fi
    "$way/bin/pip" install -q "$origin" "$@"
    catches_examples "$way/bin/triton-san"
done
say "Both installations caught both faults"
