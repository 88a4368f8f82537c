#!/bin/sh
# Give an AMD or Intel GPU the kernel's driver and its firmware, which cloud images leave out.

AMD=1002
INTEL=8086

install_kernel_drivers() {
    has vglrun || [ -x "$ROOT/opt/VirtualGL/bin/vglrun" ] || return 0
    for address in $(gpus $AMD $INTEL); do
        gpu=$ROOT/sys/bus/pci/devices/$address
        if grep -qx 0x$AMD "$gpu/vendor"; then
            folder=amdgpu
            set -- firmware-amd-graphics amd-gpu-firmware
        else
            folder=i915
            set -- firmware-intel-graphics firmware-misc-nonfree intel-gpu-firmware
        fi
        if [ -d "$gpu/drm" ] && [ -d "$ROOT/lib/firmware/$folder" ]; then continue; fi
        install_firmware "$@"
        install_modules
        # A driver that met the GPU without its firmware must meet it again.
        if [ -e "$gpu/driver" ]; then echo "$address" >"$gpu/driver/unbind"; fi
        modprobe -q "$(cat "$gpu/modalias")" || true
        echo "$address" >"$ROOT/sys/bus/pci/drivers_probe" || true
    done
}

# install_firmware PACKAGE...: install the first that this distribution has.
install_firmware() {
    if grep -qx ID=debian "$ROOT/etc/os-release"; then add_debians_firmware; fi
    for package in "$@" linux-firmware; do
        if is_offered "$package"; then
            install_packages "$package"
            return
        fi
    done
    fail "the image's mirrors have no firmware for the GPU; add one with $1 or linux-firmware"
}

add_debians_firmware() {
    if is_offered firmware-amd-graphics; then return; fi
    component=non-free-firmware
    if grep -qx 'VERSION_ID="11"' "$ROOT/etc/os-release"; then component=non-free; fi
    main='^((deb|Components:)( [^#]*)? main)'
    for list in "$ROOT/etc/apt/sources.list" "$ROOT/etc/apt/sources.list.d/debian.sources"; do
        [ -e "$list" ] || continue
        sed -i -E "/ $component( |\$)/! s/$main( |\$)/\1 $component\4/" "$list"
    done
    refresh_packages
}

install_modules() {
    kernel=$(uname -r)
    case $FAMILY:$kernel in
    rpm:*) install_packages "kernel-modules-$kernel" ;;
    deb:*-cloud-*) replace_kernel "cloud-${kernel##*-}" "${kernel##*-}" ;;
    deb:*-kvm) replace_kernel kvm generic ;;
    deb:*)
        if is_offered "linux-modules-extra-$kernel"; then
            # Ubuntu's. The second package brings the same for later kernels.
            install_packages "linux-modules-extra-$kernel"
            case $kernel in *-generic) install_packages linux-image-generic ;; esac
        fi
        ;;
    esac
}

# replace_kernel OLD NEW, where OLD is a flavour that has no graphics drivers.
# GRUB prefers the old one, so it must go, but a user's script may still need its modules.
replace_kernel() {
    install_packages "linux-image-$2"
    if has dkms; then install_packages "linux-headers-$2"; fi
    echo "linux-image-*$1*" >"$STATE/old-kernels"
}
