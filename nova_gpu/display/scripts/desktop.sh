#!/bin/sh
# Configure the desktop's account and session, and open its display.

PROGRAMS=/usr/local/libexec/nova-gpu
UNITS=/etc/systemd/system

# The image may be a snapshot of another desktop, with that one's password.
close_display() {
    : >"$STATE/desktop"
    rm -f "$STATE/configured"
    for each in $ALL_PROTOCOLS; do
        rm -f "$ROOT/run/nova-gpu/$each"
        "close_$each"
    done
}

# Nothing is put in the home folder, which the user's own cloud-init may have yet to mount.
add_user() {
    id "$DESKTOP_USER" >/dev/null 2>&1 || useradd --create-home --shell /bin/bash "$DESKTOP_USER"
    for group in video render vglusers; do
        if getent group "$group" >/dev/null; then usermod -a -G "$group" "$DESKTOP_USER"; fi
    done
}

add_session() {
    write 755 $PROGRAMS/session <<'END_OF_PROGRAM'
# include session.sh
END_OF_PROGRAM
    # Each of these would ask for a password that the user has never seen.
    for program in light-locker xfce4-screensaver xscreensaver xiccd; do
        printf '[Desktop Entry]\nHidden=true\n' |
            write 644 "/etc/nova-gpu/xdg/autostart/$program.desktop"
    done
}

# The server itself cannot wait for cloud-init: a user's script that upgraded it would never end.
open_display_later() {
    for each in $PORT $FALLBACK_PORT ${HOOK_PORT:-}; do
        if has firewall-cmd && firewall-cmd --state >/dev/null 2>&1; then
            firewall-cmd --permanent --add-port="$each/tcp"
            firewall-cmd --reload
        elif has ufw; then
            ufw allow "$each/tcp"
        fi
    done
    write 755 $PROGRAMS/open <<'END_OF_PROGRAM'
# include open.sh
END_OF_PROGRAM
    # cloud-final follows multi-user.target, so this must say that it does too, or make a cycle.
    write 644 $UNITS/nova-gpu-display.service <<END
[Unit]
Description=Open the desktop's display
ConditionPathExists=/var/lib/nova-gpu/configured
After=multi-user.target cloud-final.service remote-fs.target
RequiresMountsFor="$(getent passwd "$DESKTOP_USER" | cut -d: -f6)"

[Service]
Type=oneshot
ExecStart=$PROGRAMS/open $PROTOCOL $SERVICE $DESKTOP_USER
StandardOutput=journal+console
SyslogIdentifier=nova-gpu

[Install]
WantedBy=multi-user.target
END
    systemctl daemon-reload
    systemctl enable nova-gpu-display.service
    : >"$STATE/configured"
    systemctl start --no-block nova-gpu-display.service
}
