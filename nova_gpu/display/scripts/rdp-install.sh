#!/bin/sh
# Install xrdp, and keep it closed.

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
    if has xrdp && has openssl; then return; fi
    if [ "$FAMILY" = deb ]; then
        install_packages xrdp xorgxrdp openssl
    else
        # Here xrdp draws on a private Xvnc.
        install_packages xrdp xrdp-selinux tigervnc-server-minimal openssl
    fi
}
