#!/bin/sh
# Install Selkies beside TigerVNC, and keep it closed.

# Selkies ends with the session, which close_vnc stops.
close_h264() {
    rm -rf "$ROOT/etc/nova-gpu/h264"
}

install_h264() {
    install_vnc
    install_sound
    if is_done selkies "$SELKIES_SHA256"; then return; fi
    python=python3
    if [ "$FAMILY" = deb ]; then
        set -- python3-venv libgbm1 libpixman-1-0 libxkbcommon0 libsm6 libxext6 libva2 libva-drm2
    else
        # Red Hat 8's own Python is too old, and 9's gets only old releases of Selkies' web server.
        if is_offered python3.12; then python=python3.12; fi
        set -- $python mesa-libgbm pixman libxkbcommon libSM libXext libva
    fi
    # VA-API's drivers, since a golden image may be made without the GPU. NVENC is in NVIDIA's driver.
    for package in mesa-va-drivers intel-media-va-driver intel-media-driver; do
        if is_offered $package; then set -- "$@" $package; fi
    done
    install_packages "$@" openssl ca-certificates

    venv=$ROOT/opt/nova-gpu/selkies
    $python -m venv --clear "$venv"
    echo "$SELKIES --hash=sha256:$SELKIES_SHA256" >"$WORK/selkies.txt"
    pip_install --no-deps --requirement "$WORK/selkies.txt"
    pip_install "$SELKIES"
    "$venv/bin/python" -c 'import pcmflux, pixelflux' || fail "Selkies cannot load its encoders"
    mark_done selkies "$SELKIES_SHA256"
}

# The index's URL may hold a credential, so no line that could quote a part of it is shown.
pip_install() {
    (
        [ -z "$PYTHON_INDEX_URL" ] || export PIP_INDEX_URL="$PYTHON_INDEX_URL"
        "$venv/bin/pip" install --no-input --no-cache-dir --disable-pip-version-check \
            --only-binary :all: "$@"
    ) >"$WORK/pip.log" 2>&1 && return
    grep '^ERROR' "$WORK/pip.log" | grep -v / >&2 || true
    fail "cannot install $SELKIES; check that the guest can reach PyPI, or set python_index_url"
}
