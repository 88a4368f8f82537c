#!/bin/sh
# Have Selkies serve the VNC desktop too, whose SERVICE it shares.

configure_h264() {
    configure_vnc
    openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=desktop \
        -keyout "$WORK/key.pem" -out "$WORK/cert.pem" 2>/dev/null
    cat "$WORK/key.pem" "$WORK/cert.pem" | write 600 /etc/nova-gpu/h264/tls.pem
    printf '%s\n' "$PASSWORD" | write 600 /etc/nova-gpu/h264/password
    chown "$DESKTOP_USER" "$ROOT/etc/nova-gpu/h264/tls.pem" "$ROOT/etc/nova-gpu/h264/password"
    echo "$PORT" | write 644 /etc/nova-gpu/h264/port
    write 755 "$PROGRAMS/selkies" <<'END_OF_PROGRAM'
# include selkies.sh
END_OF_PROGRAM
    write 755 "$PROGRAMS/h264" <<'END_OF_PROGRAM'
# include h264.sh
END_OF_PROGRAM
    if has nvidia-smi && ! ldconfig -p | grep -q libnvidia-encode; then
        say "the NVIDIA driver lacks libnvidia-encode, so the CPU will encode the picture"
    fi
}
