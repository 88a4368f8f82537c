#!/bin/sh
# vnc PORT: one X server and one session, as the desktop's user. A logout ends both.
set -eu
cd

export XAUTHORITY="${XDG_RUNTIME_DIR:-$HOME}/.nova-gpu-xauthority"
touch "$XAUTHORITY"
printf 'add :1 . %s\n' "$(mcookie)" | xauth -q source -

log=$XAUTHORITY.log
rm -f "$log"
mkfifo -m 600 "$log"
DISPLAY=:1 /usr/local/libexec/nova-gpu/keycodes <"$log" &

# TigerVNC counts a probe as a failed login, and would soon shut out the prober's address.
# With SendPrimary, merely selecting text would replace the viewer's clipboard.
exec xinit /usr/local/libexec/nova-gpu/session -- "$(command -v Xtigervnc || command -v Xvnc)" :1 \
    -auth "$XAUTHORITY" -nolisten tcp -geometry 1920x1080 -depth 24 -desktop "$(uname -n)" \
    -rfbport "$1" -rfbauth /etc/nova-gpu/vncpasswd -SecurityTypes VncAuth -UseBlacklist=0 \
    -noreset -AlwaysShared -AcceptSetDesktopSize -SendPrimary=0 2>"$log"
