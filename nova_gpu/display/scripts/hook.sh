#!/bin/sh
# Put the service that runs a pool's hand-over hook in front of the display's SERVICE.

configure_hook() {
    # The image may be a snapshot of somebody's desktop.
    rm -f "$STATE/hook-user.json"
    printf '%s' "$HOOK" | write 700 /etc/nova-gpu/hook/script
    printf '%s\n' "$HOOK_SETTINGS" | write 600 /etc/nova-gpu/hook/settings.json
    write 644 "$PROGRAMS/hook_service.py" <<'END_OF_PROGRAM'
# include hook_service.py
END_OF_PROGRAM
    # Any sandbox would hide the hook's mounts, and a FUSE daemon must outlast a restart.
    write 644 "$UNITS/nova-gpu-hook.service" <<END
[Unit]
Description=Run the hand-over hook, then open the desktop's display
After=network-online.target
StartLimitIntervalSec=0

[Service]
Environment=NOVA_GPU_SERVICE=$SERVICE
ExecStart=$(command -v python3 || echo /usr/libexec/platform-python) -I $PROGRAMS/hook_service.py
KillMode=process
Restart=always
RestartSec=2
StandardOutput=journal+console
SyslogIdentifier=nova-gpu
END
    SERVICE=nova-gpu-hook.service
}
