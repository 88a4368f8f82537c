#!/bin/sh
# Install TigerVNC, and keep it closed.

close_vnc() {
    if [ -e "$ROOT/etc/systemd/system/nova-gpu-vnc.service" ]; then
        systemctl stop nova-gpu-vnc.service
    fi
}

install_vnc() {
    if { has Xtigervnc || has Xvnc; } && { has tigervncpasswd || has vncpasswd; } &&
        has xinit && has xauth; then
        return
    fi
    if [ "$FAMILY" = deb ]; then
        install_packages tigervnc-standalone-server xinit xauth x11-xserver-utils
        # Before TigerVNC 1.12 this came with the server.
        has tigervncpasswd || install_packages tigervnc-tools
    else
        install_packages tigervnc-server-minimal xorg-x11-xinit xorg-x11-xauth
    fi
}
