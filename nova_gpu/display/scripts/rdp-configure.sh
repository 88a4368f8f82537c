#!/bin/sh
# Have xrdp serve the desktop, and name its SERVICE.

configure_rdp() {
    # shellcheck disable=SC2034 # desktop.sh reads it.
    SERVICE=xrdp.service
    printf '%s:%s\n' "$DESKTOP_USER" "$PASSWORD" | chpasswd
    sed -i -e "s|^DefaultWindowManager=.*|DefaultWindowManager=$PROGRAMS/session|" \
        -e 's|^EnableUserWindowManager=.*|EnableUserWindowManager=false|' "$ROOT/etc/xrdp/sesman.ini"
    edit_xrdp_sections "$ROOT/etc/xrdp/xrdp.ini" >"$WORK/xrdp.ini"
    cat "$WORK/xrdp.ini" >"$ROOT/etc/xrdp/xrdp.ini"
    add_rdp_sound
    if [ ! -e "$ROOT/etc/xrdp/key.pem" ]; then
        openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=desktop \
            -keyout "$WORK/key.pem" -out "$WORK/cert.pem" 2>/dev/null
        write 640 /etc/xrdp/key.pem <"$WORK/key.pem"
        write 644 /etc/xrdp/cert.pem <"$WORK/cert.pem"
        if getent group xrdp >/dev/null; then chown root:xrdp "$ROOT/etc/xrdp/key.pem"; fi
    elif getent group ssl-cert >/dev/null; then
        # Debian's package links to a key that its xrdp may not read.
        usermod -a -G ssl-cert xrdp
    fi
}

add_rdp_sound() {
    write 644 "$PROGRAMS/rdp_sound.py" <<'END_OF_PROGRAM'
# include rdp_sound.py
END_OF_PROGRAM
    write 644 /etc/nova-gpu/xdg/autostart/nova-gpu-rdp-sound.desktop <<END
[Desktop Entry]
Type=Application
Name=Sound over RDP
Exec=python3 -I $PROGRAMS/rdp_sound.py
END
    # Where xrdp's own sink is installed, it would compete for the one connection that xrdp takes.
    for program in pulseaudio-xrdp pipewire-xrdp; do
        printf '[Desktop Entry]\nHidden=true\n' |
            write 644 "/etc/nova-gpu/xdg/autostart/$program.desktop"
    done
}

# A section that asks for an address relays anyone there, without a login, so it is dropped.
# One with port=-1 starts sessions, and would start another for each colour depth.
edit_xrdp_sections() {
    awk '
        function flush() { if (!relays) printf "%s", section; section = ""; relays = 0 }
        /^\[/ { flush() }
        /^ip *= *ask/ { relays = 1 }
        /^port *= *-1/ { section = section "xserverbpp=24\n" }
        !/^xserverbpp *=/ { section = section $0 "\n" }
        END { flush() }
    ' "$1"
}
