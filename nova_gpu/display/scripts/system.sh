#!/bin/sh
# Files, downloads and packages, on the Debian and Red Hat families.

# The folder that plays the part of /.
ROOT=${NOVA_GPU_ROOT:-}
STATE=$ROOT/var/lib/nova-gpu
umask 022

say() { echo "nova-gpu: $*"; }
fail() {
    say "$*" >&2
    exit 1
}
has() { command -v "$1" >/dev/null 2>&1; }

# write MODE PATH, from standard input
write() {
    mkdir -p "$ROOT${2%/*}"
    rm -f "$ROOT$2"
    (umask 077 && cat >"$ROOT$2")
    chmod "$1" "$ROOT$2"
}

# A golden image remembers what it holds, so that its servers do not install it again.
is_done() { [ "$(cat "$STATE/$1" 2>/dev/null)" = "$2" ]; }
mark_done() { echo "$2" >"$STATE/$1"; }

begin() {
    mkdir -p "$STATE" "$ROOT/var/tmp"
    # Not /tmp, which may be too small for a driver.
    WORK=$(mktemp -d "$ROOT/var/tmp/nova-gpu.XXXXXX")
    trap 'end $?' EXIT
    if has apt-get; then
        FAMILY=deb
    elif has dnf; then
        FAMILY=rpm
    else
        FAMILY=
    fi
}

end() {
    rm -rf "$WORK"
    [ "$1" = 0 ] || say "the set-up failed, so no display will answer" >&2
}

apt_get() {
    DEBIAN_FRONTEND=noninteractive apt-get -q -y -o DPkg::Lock::Timeout=600 -o Acquire::Retries=3 \
        -o Dpkg::Options::=--force-confold "$@" </dev/null
}

refresh_packages() {
    if [ "$FAMILY" = deb ]; then
        # Automatic updates often hold this lock on a first boot, and apt does not wait for it.
        tries=${refresh_tries:-30}
        until apt_get update; do
            tries=$((tries - 1))
            [ $tries -gt 0 ] || fail "apt-get update keeps failing; check the image's mirrors"
            sleep 5
        done
    else
        # Xfce, xrdp and DKMS are in EPEL. Fedora has them itself, and no such package.
        dnf -q -y install epel-release || say "going on without the package epel-release"
        if has crb; then crb enable || say "going on without the CRB repository"; fi
    fi
    refreshed=yes
}

install_packages() {
    [ -n "$FAMILY" ] || fail "this image has neither apt-get nor dnf; use a Debian or Red Hat one"
    [ -n "${refreshed:-}" ] || refresh_packages
    if [ "$FAMILY" = deb ]; then
        apt_get install --no-install-recommends "$@"
    else
        dnf -q -y --setopt=install_weak_deps=False install "$@"
    fi || fail "cannot install $*"
}

# optionally WHAT COMMAND...: an image that is complete but for this needs no mirror.
optionally() {
    (refresh_tries=3 && shift && "$@") || say "going on without $1"
}

# offered PREFIX: print the names of the packages that can be installed and start so.
offered() {
    if [ "$FAMILY" = deb ]; then
        apt-cache pkgnames "$1"
    else
        dnf -q -y repoquery --queryformat '%{name}\n' "$1*"
    fi
}

is_offered() {
    [ -n "${refreshed:-}" ] || refresh_packages
    offered "$1" | grep -qxF "$1"
}

# download WHAT URL FILE. A URL may be signed, so it stays off command lines and out of the log.
download() {
    has curl || install_packages curl ca-certificates
    printf 'url = "%s"\n' "$2" |
        curl --config - --globoff --fail --silent --show-error --location --output "$3" \
            --proto =http,https --connect-timeout 30 --speed-time 120 --retry 4 ||
        fail "cannot download $1; check that the guest can reach its URL"
}

# fetch WHAT URL SHA256 FILE
fetch() {
    download "$1" "$2" "$4"
    found=$(sha256sum <"$4" | cut -d' ' -f1)
    [ "$found" = "$3" ] || fail "$1 has the SHA-256 $found, not $3; correct the URL or the checksum"
}

# gpus VENDOR...: print their PCI addresses.
gpus() {
    for device in "$ROOT"/sys/bus/pci/devices/*; do
        grep -qs '^0x03' "$device/class" || continue
        for vendor in "$@"; do
            if grep -qx "0x$vendor" "$device/vendor"; then echo "${device##*/}"; fi
        done
    done
}
has_gpu() { [ -n "$(gpus "$@")" ]; }
