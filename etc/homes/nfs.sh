#!/bin/sh
# A hand-over hook that mounts the user's home folder from NFS. Set the two values below, and run:
#
#     nova-gpu pool set POOL --handover-hook nfs.sh
#
# The image needs an NFS client. Each home must exist, and belong to its user's UID.
set -eu

HOMES=files.example.edu:/homes
# Another domain may have a user of the same name.
DOMAIN=Default

fail() {
    printf '%s\n' "$1" >&2
    exit 1
}

[ "$NOVA_GPU_USER_DOMAIN" = "$DOMAIN" ] || fail "only users of the domain $DOMAIN have a home"
case $NOVA_GPU_USER_NAME in
'' | .* | */*) fail "a name that has a slash, or starts with a dot, names no home" ;;
esac

# Start afresh, since the hook runs again when its user retries.
trial=/run/nova-gpu/home
mkdir -p "$trial"
for folder in "$NOVA_GPU_HOME" "$trial"; do
    if mountpoint -q "$folder"; then umount --lazy "$folder"; fi
done

# Not on the home folder yet, where usermod would change the owner of files.
mount -t nfs -o nosuid,nodev,retry=0 "$HOMES/$NOVA_GPU_USER_NAME" "$trial"
uid=$(stat -c %u "$trial")
if [ "$uid" -lt 1000 ] || [ "$uid" = 65534 ]; then
    umount "$trial"
    fail "the home belongs to the UID $uid, which is no user's"
fi
if [ "$uid" != "$(id -u "$NOVA_GPU_ACCOUNT")" ]; then
    # This fails if the image has another account with that UID.
    usermod --uid "$uid" "$NOVA_GPU_ACCOUNT" || { umount "$trial" && exit 1; }
fi
mount --bind "$trial" "$NOVA_GPU_HOME"
umount "$trial"
