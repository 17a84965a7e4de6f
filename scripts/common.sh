# shellcheck shell=bash
# Sourced by the other scripts.

say() { echo "==> $*" >&2; }

fail() {
    echo "${0##*/}: $*" >&2
    exit 2
}

have() { command -v "$1" >/dev/null; }

can_install_packages() {
    have apt-get && { ((EUID == 0)) || sudo -n true 2>/dev/null || { [[ -t 0 ]] && have sudo && sudo -v; }; }
}

run_apt() {
    local sudo=()
    ((EUID == 0)) || sudo=(sudo)
    # Two builds may run side by side, and apt would refuse the second.
    flock "$(type -P apt-get)" "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@" >&2
}

update_package_lists() {
    # One broken third-party source fails the update, and the distribution's own lists still arrive.
    [[ -v package_lists_updated ]] || run_apt update || say "apt-get update failed; going on with the lists at hand"
    package_lists_updated=1
}

install_packages() {
    can_install_packages || fail "as root, run: apt-get install $*"
    say "Installing $* with apt-get"
    update_package_lists
    run_apt install -y --no-install-recommends "$@"
}

# Runs one of the examples, and succeeds if the sanitizer runtime reports its fault, with the source line.
# usage: catches TOOL COMMAND...
catches() {
    local -A summaries=([asan]="AddressSanitizer: heap-buffer-overflow" [tsan]="ThreadSanitizer: data race")
    local -A statuses=([asan]=1 [tsan]=66)
    local output status=0
    output=$("${@:2}" 2>&1) || status=$?
    echo "$output"
    [[ $status == "${statuses[$1]}" && $output =~ "SUMMARY: ${summaries[$1]} "[^$'\n']*\.py:[0-9]+:[0-9]+" in " ]] || {
        say "The fault was not caught (exit status $status)"
        return 1
    }
}

declare -A EXAMPLES=([asan]=examples/buffer_overflow.py [tsan]=examples/data_race.py)

# usage: catches_examples COMMAND...    The command is what starts triton-san.
catches_examples() {
    local tool status=0
    for tool in asan tsan; do
        say "triton-san $tool python ${EXAMPLES[$tool]}"
        catches "$tool" "$@" "$tool" python "${EXAMPLES[$tool]}" || status=1
    done
    return "$status"
}
