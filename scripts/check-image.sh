#!/usr/bin/env bash
# Builds the Dockerfile without a daemon or an image registry, runs both examples in it, and explores a script.
# usage, as root: check-image.sh [OPTION for `buildah bud`...]
# The base image is the directory $BASE_ROOT, or else a new Debian 12 from debootstrap.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

{ have buildah && have debootstrap; } || install_packages buildah debootstrap
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export BUILDAH_ISOLATION=chroot
buildah() { command buildah --storage-driver vfs --root "$scratch/images" --runroot "$scratch/run" "$@"; }

[[ -v BASE_ROOT ]] || debootstrap --variant=minbase bookworm "$scratch/root"
base=$(buildah from scratch)
buildah add --quiet "$base" "${BASE_ROOT:-$scratch/root}" /
buildah config --env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$base"
buildah commit --quiet --rm "$base" localhost/base
buildah bud --pull-never --build-arg BASE=localhost/base --tag localhost/triton-san "$@" .

container=$(buildah from --pull-never localhost/triton-san)
entry_point=$(buildah inspect --format '{{index .OCIv1.Config.Entrypoint 0}}' "$container")
user=$(buildah run "$container" -- id -u)
((user != 0)) || fail "the image runs as root"
catches_examples buildah run --workingdir /opt/triton-san "$container" -- "$entry_point"
buildah copy --quiet "$container" scripts/untested-size.py /work/
explored=$(buildah run "$container" -- "$entry_point" asan --explore --explore-budget 10 python untested-size.py 2>&1) || true
[[ $explored == *"error[out-of-bounds]"*"with an invented input: LENGTH="* ]] || fail "--explore found nothing: $explored"
say "The image caught both faults, and explored a script, as user $user"
