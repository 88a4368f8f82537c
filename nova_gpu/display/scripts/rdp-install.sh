#!/bin/sh
# Install xrdp with what its sound and drives need, and keep it closed.

# Installing xrdp starts it, and so does every boot. Only open.sh makes the file that lets it.
close_rdp() {
    write 644 /etc/systemd/system/xrdp.service.d/nova-gpu.conf <<'END'
[Unit]
ConditionPathExists=/run/nova-gpu/rdp
END
    if [ -d "$ROOT/run/systemd/system" ]; then
        systemctl daemon-reload
        if has xrdp; then systemctl stop xrdp.service; fi
    fi
}

install_rdp() {
    install_xrdp
    optionally "sound and a drive" install_xrdp_extras
}

install_xrdp_extras() {
    install_sound
    has python3 || install_packages python3
    # A client's drive is a FUSE mount. Only Debian's fuse3 also serves an xrdp built for FUSE 2.
    if [ "$FAMILY" = deb ]; then
        has fusermount || install_packages fuse3
    elif ! has fusermount || ! has fusermount3; then
        install_packages fuse fuse3
    fi
}

install_xrdp() {
    if has xrdp && has openssl; then return; fi
    if [ "$FAMILY" = deb ]; then
        install_packages xrdp xorgxrdp openssl
    else
        # Here xrdp draws on a private Xvnc.
        install_packages xrdp xrdp-selinux tigervnc-server-minimal openssl
    fi
}
