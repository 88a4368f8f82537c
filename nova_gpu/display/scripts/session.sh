#!/bin/sh
# An Xfce session, drawn on the GPU where VirtualGL can reach one.

# Under VNC, standard error is the X server's log, which is read line by line.
exec 2>&1

if [ -z "${DBUS_SESSION_BUS_ADDRESS:-}" ]; then
    [ -S "${XDG_RUNTIME_DIR:-}/bus" ] || exec dbus-run-session "$0"
    export DBUS_SESSION_BUS_ADDRESS="unix:path=$XDG_RUNTIME_DIR/bus"
fi

for profile in "${NOVA_GPU_ROOT:-}/etc/profile" "$HOME/.profile"; do
    # shellcheck source=/dev/null
    [ ! -r "$profile" ] || command . "$profile"
done
if [ "$(locale charmap 2>/dev/null)" != UTF-8 ]; then
    unset LC_ALL LC_CTYPE
    export LANG=C.UTF-8
fi
export XDG_CONFIG_DIRS="/etc/nova-gpu/xdg:${XDG_CONFIG_DIRS:-/etc/xdg}"
export XFCE_PANEL_MIGRATE_DEFAULT=1
dbus-update-activation-environment --systemd DISPLAY XAUTHORITY XDG_CONFIG_DIRS LANG

prefer() { xfconf-query --create --channel "$1" --property "$2" --type "$3" --set "$4"; }
prefer xfce4-session /general/LockCommand string true
prefer xfce4-screensaver /lock/enabled bool false
# A compositor redraws more of the screen, all of which must cross the network.
prefer xfwm4 /general/use_compositing bool false

# Here it has the session's display and bus, but not VirtualGL.
if [ -e "${NOVA_GPU_ROOT:-}/run/nova-gpu/h264" ]; then "${0%/*}/h264" & fi

# include renderer.sh

# The EGL back end needs no X server on the GPU.
describe() { "$vglrun" -d "$1" glxinfo -B; }
set --
if vglrun=$(PATH=$PATH:/opt/VirtualGL/bin && command -v vglrun); then
    if find_gpu describe; then
        set -- "$vglrun" -d "${device:?}" +wm
    else
        logger -t nova-gpu "VirtualGL cannot reach a GPU, so the desktop goes without it"
    fi
fi
[ $# -gt 0 ] || renderer=$(glxinfo -B 2>/dev/null | renderer_in)
logger -t nova-gpu "OpenGL renderer: ${renderer:-none}${1:+, through VirtualGL}"
exec "$@" startxfce4
