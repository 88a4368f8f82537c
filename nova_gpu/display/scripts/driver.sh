#!/bin/sh
# Install NVIDIA's driver.

NVIDIA=10de

install_driver() {
    if [ -z "$DRIVER_URL" ] || is_done driver "$DRIVER_SHA256"; then return; fi
    fetch "the NVIDIA driver" "$DRIVER_URL" "$DRIVER_SHA256" "$WORK/driver"
    case $(od -An -N2 -tx1 "$WORK/driver" | tr -d ' ') in
    2321) kind=run ;;
    213c) kind=deb ;;
    edab) kind=rpm ;;
    *) fail "the NVIDIA driver is not a .run, .deb or .rpm file; unpack NVIDIA's archive first" ;;
    esac
    [ "$kind" = run ] || [ "$kind" = "$FAMILY" ] ||
        fail "the NVIDIA driver is a .$kind file, which this image cannot install; use the .run file"
    mv "$WORK/driver" "$WORK/driver.$kind"
    install_build_tools
    remove_nouveau
    if [ "$kind" = run ]; then
        # The installer tries its modules without loading those that they need.
        for module in drm_client_lib drm_kms_helper drm_ttm_helper; do
            modprobe -q $module || true
        done
        set -- --silent --dkms
        # A golden image can be made without a GPU, where the module would not load.
        has_gpu $NVIDIA || set -- "$@" --skip-module-load
        TMPDIR=$WORK sh "$WORK/driver.run" "$@" </dev/null ||
            fail "NVIDIA's installer failed; see /var/log/nvidia-installer.log"
    else
        install_packages "$WORK/driver.$kind"
    fi
    mark_done driver "$DRIVER_SHA256"
}

install_build_tools() {
    kernel=$(uname -r)
    if [ "$FAMILY" = deb ]; then
        # The second package brings the headers of later kernels, for DKMS.
        flavour=$(echo "$kernel" | sed -E 's/^[^-]*-([0-9]+-)?//')
        install_packages "linux-headers-$kernel" "linux-headers-$flavour" \
            dkms gcc make libc6-dev libglvnd-dev pkg-config
    else
        install_packages "kernel-devel-$kernel" dkms gcc make elfutils-libelf-devel libglvnd-devel
    fi
}

remove_nouveau() {
    printf '%s\n' 'blacklist nouveau' 'options nouveau modeset=0' |
        write 644 /etc/modprobe.d/nova-gpu.conf
    if has update-initramfs; then
        update-initramfs -u
    elif has dracut; then
        dracut --force
    fi
    if [ -d "$ROOT/sys/module/nouveau" ]; then
        modprobe -r nouveau || fail "nouveau holds the GPU; boot from a golden image instead"
    fi
}
