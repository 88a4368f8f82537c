#!/bin/sh
# Have TigerVNC serve the desktop, and name its SERVICE.

configure_vnc() {
    SERVICE=nova-gpu-vnc.service
    printf '%s\n' "$PASSWORD" |
        "$(command -v tigervncpasswd || command -v vncpasswd)" -f >"$WORK/vncpasswd"
    write 600 /etc/nova-gpu/vncpasswd <"$WORK/vncpasswd"
    chown "$DESKTOP_USER" "$ROOT/etc/nova-gpu/vncpasswd"
    write 755 "$PROGRAMS/vnc" <<'END_OF_PROGRAM'
# include vnc.sh
END_OF_PROGRAM
    write 755 "$PROGRAMS/keycodes" <<'END_OF_PROGRAM'
# include keycodes.sh
END_OF_PROGRAM
    write 644 "$UNITS/$SERVICE" <<END
[Unit]
Description=The desktop, over VNC
ConditionPathExists=/run/nova-gpu/$PROTOCOL
After=network.target remote-fs.target systemd-user-sessions.service
StartLimitIntervalSec=0

[Service]
User=$DESKTOP_USER
PAMName=login
Environment=XDG_SESSION_TYPE=x11
ExecStart=$PROGRAMS/vnc ${FALLBACK_PORT:-$PORT}
Restart=always
RestartSec=2
END
}
