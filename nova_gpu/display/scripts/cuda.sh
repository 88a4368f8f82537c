#!/bin/sh
# Install CUDA. Its repository also holds drivers, which would replace a GRID driver.

install_cuda() {
    [ -n "$CUDA" ] || return 0
    version=$(echo "$CUDA" | tr . -)
    if [ "$FAMILY" = deb ]; then dev=dev; else dev=devel; fi
    set --
    is_done "cuda-$CUDA" yes || set -- "cuda-compiler-$version" "cuda-cudart-$dev-$version"
    if [ -n "$CUDA_LIBRARIES" ] && ! is_done "cuda-libraries-$CUDA" yes; then
        set -- "$@" "cuda-libraries-$version" "cuda-libraries-$dev-$version"
    fi
    if [ $# -gt 0 ]; then
        repository=$(cuda_repository)
        if [ "$FAMILY" = deb ]; then add_cuda_to_apt; else add_cuda_to_dnf; fi
        is_offered "cuda-compiler-$version" || fail_for_version
        install_packages "$@"
        mark_done "cuda-$CUDA" yes
        [ -z "$CUDA_LIBRARIES" ] || mark_done "cuda-libraries-$CUDA" yes
    fi
    echo "export PATH=/usr/local/cuda-$CUDA/bin:\$PATH" | write 644 /etc/profile.d/nova-gpu-cuda.sh
}

# NVIDIA builds each version only for the distributions of its day.
fail_for_version() {
    versions=$(offered cuda-compiler- | sed -n 's/^cuda-compiler-//p' | sort -uV | tr '\n-' ' .')
    fail "$repository has no CUDA $CUDA; set cuda to one of those it has: ${versions:-none}"
}

cuda_distro() (
    # Debian's unstable releases have no version.
    ID=linux VERSION_ID=
    # shellcheck source=/dev/null
    . "$ROOT/etc/os-release"
    case $ID in
    debian | fedora | ubuntu) echo "$ID$VERSION_ID" | tr -d . ;;
    *)
        [ "$FAMILY" = rpm ] || fail "NVIDIA has no CUDA for $ID; name a repository without {distro}"
        echo "rhel${VERSION_ID%%.*}"
        ;;
    esac
)

cuda_repository() {
    case $CUDA_REPOSITORY in
    *"{distro}"*) distro=$(cuda_distro) || exit ;;
    *) distro= ;;
    esac
    arch=$(uname -m | sed s/aarch64/sbsa/)
    printf '%s\n' "${CUDA_REPOSITORY%/}" | sed "s/{distro}/$distro/g; s/{arch}/$arch/g"
}

add_cuda_to_apt() {
    write 644 /etc/apt/preferences.d/nova-gpu-cuda <<'END'
Package: cuda-drivers* *nvidia* libcuda1 libcudadebugger1 libnvcuvid1 libnvoptix1 libxnvctrl*
Pin: release o=NVIDIA
Pin-Priority: -1
END
    # apt refuses a repository that is listed twice with different keys.
    if ! grep -rhsF "$repository" "$ROOT"/etc/apt/sources.list* | grep -qv '^ *#'; then
        if [ -n "$CUDA_KEY_URL" ]; then
            fetch "CUDA's key" "$CUDA_KEY_URL" "$CUDA_KEY_SHA256" "$WORK/key"
        else
            # Only unpacked: installed, it would add NVIDIA's own repository beside a mirror.
            download "CUDA's key" "$repository/cuda-keyring_1.1-1_all.deb" "$WORK/keyring.deb"
            dpkg-deb --extract "$WORK/keyring.deb" "$WORK/keyring"
            mv "$WORK/keyring/usr/share/keyrings/cuda-archive-keyring.gpg" "$WORK/key"
        fi
        key=/etc/apt/keyrings/nova-gpu-cuda.gpg
        if grep -q 'BEGIN PGP' "$WORK/key"; then key=${key%.gpg}.asc; fi
        write 644 "$key" <"$WORK/key"
        printf 'deb [signed-by=%s] %s/ /\n' "$key" "$repository" |
            write 644 /etc/apt/sources.list.d/nova-gpu-cuda.list
    fi
    refresh_packages
}

add_cuda_to_dnf() {
    if [ -n "$CUDA_KEY_URL" ]; then
        fetch "CUDA's key" "$CUDA_KEY_URL" "$CUDA_KEY_SHA256" "$WORK/key"
    else
        # The key's name differs between releases. A mirror's .repo file still points at NVIDIA.
        download "CUDA's .repo file" "$repository/cuda-$(cuda_distro).repo" "$WORK/repo"
        key=$(sed -n 's|^gpgkey *=.*/||p' "$WORK/repo")
        download "CUDA's key" "$repository/$key" "$WORK/key"
    fi
    write 644 /etc/pki/rpm-gpg/nova-gpu-cuda <"$WORK/key"
    write 644 /etc/yum.repos.d/nova-gpu-cuda.repo <<END
[nova-gpu-cuda]
name=CUDA, without drivers
baseurl=$repository
gpgcheck=1
gpgkey=file:///etc/pki/rpm-gpg/nova-gpu-cuda
excludepkgs=cuda-drivers*,*nvidia*
END
}
