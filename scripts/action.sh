#!/usr/bin/env bash
# The steps of the GitHub Action. action.yml says what the variables mean.
# usage: action.sh describe | install | check
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
source "$root/scripts/common.sh"

# Names the wheel that this source gives, for the cache.
describe() {
    local digest sources=(CMakeLists.txt pyproject.toml build.sh cmake docs/findings.md llvm-passes python runtime scripts)
    digest=$(cd "$root" && find "${sources[@]}" -type f ! -name '*.pyc' -print0 | sort -z | xargs -0 sha256sum | sha256sum)
    echo "key=triton-san-${ImageOS-}-${digest%% *}" >>"$GITHUB_OUTPUT"
}

install() {
    local cached=$RUNNER_TEMP/triton-san-wheel
    if [[ -z $WHEEL ]] && ! WHEEL=$(compgen -G "$cached/*.whl"); then
        "$root/build.sh" wheel
        cp -rT "$root/dist" "$cached"
        WHEEL=$(compgen -G "$cached/*.whl")
    fi
    python -m pip install -q -- "$WHEEL"
}

check() {
    local words options token status=0
    [[ $TRITON_SAN_COMMAND =~ [^[:space:]] ]] || fail 'the input `command` is empty, so nothing would be checked'
    words=$(xargs -r printf '%s\n' <<<"$TRITON_SAN_OPTIONS") || fail "the options have an open quote"
    mapfile -t options < <(printf %s "$words")
    # What the command prints must not be taken for the runner's own commands.
    token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
    echo "::stop-commands::$token"
    python -m triton_san "$TRITON_SAN_TOOL" --sarif="$TRITON_SAN_SARIF" "${options[@]}" \
        -- bash -eo pipefail -c "$TRITON_SAN_COMMAND" || status=$?
    printf '\n::%s::\n' "$token"
    echo "status=$status" >>"$GITHUB_OUTPUT"
    [[ ! -s $TRITON_SAN_SARIF ]] || echo "has-sarif=true" >>"$GITHUB_OUTPUT"
    return "$status"
}

[[ ${1-} =~ ^(describe|install|check)$ ]] || fail "give one of describe, install and check"
"$1"
