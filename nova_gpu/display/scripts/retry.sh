#!/bin/sh
# Get a desktop's set-up that the broker did not deliver at the first boot.
# cloud-init runs this in every new server. It asks only once, unless Nova has no answer either.
set -eu

# The settings go here.

ROOT=${NOVA_GPU_ROOT:-}
PROGRAM=/usr/local/libexec/nova-gpu/retry
SERVICE=nova-gpu-retry.service
UNIT=$ROOT/etc/systemd/system/$SERVICE
[ -d "$ROOT/run/systemd/system" ] || exit 0

# Print the set-up, or nothing if this server has none. Fail if that is not known yet.
ask() {
    [ ! -s "$ROOT/var/lib/cloud/instance/vendor-data2.txt" ] || return 0
    source=$(cloud-init query subplatform) || source=
    case $source in
    "metadata (http"*) url=$(echo "$source" | sed 's/^metadata (//; s/)$//') ;;
    *) url=$METADATA_URL ;;
    esac
    [ -n "$url" ] || return 0
    "$(command -v python3 || echo /usr/libexec/platform-python)" - "${url%/}" <<'END'
import email, json, sys, urllib.request

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
try:
    with direct.open(sys.argv[1] + "/openstack/latest/vendor_data2.json", timeout=30) as found:
        answer = json.load(found).get("cloud-init", "")
except (OSError, ValueError) as error:
    sys.exit("nova-gpu: the metadata service does not answer: %s" % error)
# Nova puts {} in the place of a target that has failed.
if answer == {}:
    sys.exit("nova-gpu: the broker has yet to say whether this server is a desktop")
for part in email.message_from_string(answer if isinstance(answer, str) else "").walk():
    if part.get_filename("").endswith("nova-gpu-display.sh"):
        sys.stdout.buffer.write(part.get_payload(decode=True))
END
}

# A service goes on asking, so that the boot is not held up and a restart does not end it.
ask_later() {
    mkdir -p "$ROOT${PROGRAM%/*}" "${UNIT%/*}"
    cp "$0" "$ROOT$PROGRAM"
    cat >"$UNIT" <<END
[Unit]
Description=Ask again for the desktop's set-up
After=multi-user.target cloud-final.service

[Service]
ExecStart=/bin/sh $PROGRAM until-answered
StandardOutput=journal+console
SyslogIdentifier=nova-gpu

[Install]
WantedBy=multi-user.target
END
    systemctl daemon-reload
    systemctl enable $SERVICE
    systemctl start --no-block $SERVICE
}

pause_s=15
until setup=$(ask); do
    if [ $# = 0 ]; then
        ask_later
        exit
    fi
    sleep $pause_s
    [ $pause_s -ge 480 ] || pause_s=$((pause_s * 2))
done
if [ -e "$UNIT" ]; then
    systemctl disable $SERVICE
    rm "$UNIT" "$ROOT$PROGRAM"
fi
if [ -n "$setup" ]; then
    file=$(mktemp "$ROOT/run/nova-gpu.XXXXXX")
    trap 'rm "$file"' EXIT
    printf '%s\n' "$setup" >"$file"
    sh "$file"
fi
