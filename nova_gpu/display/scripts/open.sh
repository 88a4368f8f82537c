#!/bin/sh
# open PROTOCOL SERVICE USER: let the display answer. Runs at each boot, after cloud-init.
set -eu
root=${NOVA_GPU_ROOT:-}
user=$3

# include renderer.sh

if [ -e "$root/var/lib/nova-gpu/old-kernels" ]; then
    DEBIAN_FRONTEND=noninteractive apt-get -q -y -o DPkg::Lock::Timeout=600 \
        purge "$(cat "$root/var/lib/nova-gpu/old-kernels")"
    rm "$root/var/lib/nova-gpu/old-kernels"
    echo "restarting, for a kernel that can drive the GPU"
    exec systemctl --no-block reboot
fi

# A file system mounted on /home hides the folder that came with the account.
home=$root$(getent passwd "$user" | cut -d: -f6)
if [ ! -d "$home" ]; then
    mkdir -p "${home%/*}"
    cp -RT "$root/etc/skel" "$home"
    chmod 700 "$home"
    chown -R "$user:" "$home"
fi

if command -v nvidia-smi >/dev/null; then
    # This makes the device nodes through which VirtualGL reaches the GPU.
    modprobe nvidia-drm || true
    if report=$(nvidia-smi -q); then
        licence=$(echo "$report" | sed -n 's/^ *License Status *: *//p')
        echo "licence: ${licence:-none needed}"
    else
        echo "licence: unknown, since nvidia-smi fails"
    fi
else
    echo "licence: none, since there is no NVIDIA driver"
fi

# The broker reads this line from the console, and shows it to the user and the operators.
eglinfo=$root/opt/VirtualGL/bin/eglinfo
describe() { timeout 60 runuser -u "$user" -- "$eglinfo" "$1" -B; }
if [ -x "$eglinfo" ]; then
    find_gpu describe || renderer=software
elif command -v vglrun >/dev/null || { [ "$1" = rdp ] && [ -e "$root/dev/dri/renderD128" ]; }; then
    # Only the session can tell: this is another build of VirtualGL, or xrdp may use the GPU itself.
    renderer=unknown
else
    renderer=software
fi
echo "renderer: $renderer"

mkdir -p "$root/run/nova-gpu"
: >"$root/run/nova-gpu/$1"
systemctl start "$2"
echo "the desktop is served by $1"
