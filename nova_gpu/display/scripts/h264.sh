#!/bin/sh
# Keep Selkies running in this session. xinit ends both, by hanging up on the session's processes.
root=${NOVA_GPU_ROOT:-}
folder=$root/etc/nova-gpu/h264
PATH=$root/opt/nova-gpu/selkies/bin:$PATH

while :; do
    # The sound server outlives a session.
    pactl list short sinks | cut -f2 | grep -qx output ||
        pactl load-module module-null-sink sink_name=output >/dev/null
    pactl set-default-sink output
    # There is no time limit. This kills a Selkies that outstays the hang-up, and holds the port.
    timeout --foreground --kill-after=5 0 "${0%/*}/selkies" "$folder" "$(id -un)" \
        --public --port="$(cat "$folder/port")"
    sleep 2
done
