#!/bin/sh
# Install Xfce, fonts, VirtualGL and a sound server.

install_xfce() {
    if has startxfce4 && has glxinfo && has dbus-run-session; then return; fi
    if [ "$FAMILY" = deb ]; then
        install_packages xfce4 xfce4-terminal dbus-user-session dbus-x11 libpam-systemd \
            mesa-utils libgl1-mesa-dri adwaita-icon-theme librsvg2-common fonts-dejavu-core
    else
        install_packages xfce4-session xfwm4 xfce4-panel xfce4-settings xfdesktop xfce4-terminal \
            Thunar dbus-daemon dbus-x11 glx-utils mesa-dri-drivers dejavu-sans-fonts
    fi
}

install_fonts() {
    # A Polish letter, a Russian one, a Chinese character and an emoji.
    if has_glyph 142 && has_glyph 416 && has_glyph 4f60 && has_glyph 1f680; then return; fi
    if [ "$FAMILY" = deb ]; then
        set -- fonts-dejavu-core fonts-wqy-microhei fonts-noto-color-emoji
    else
        # The packages' names differ between releases.
        set -- dejavu-sans-fonts 'font(:lang=zh-cn)' 'font(notocoloremoji)'
    fi
    optionally "fonts for Chinese and emoji" install_packages fontconfig "$@"
}

has_glyph() { [ -n "$(fc-list ":charset=$1" 2>/dev/null)" ]; }

install_virtualgl() {
    if [ "$FAMILY" = deb ]; then
        set -- "$VIRTUALGL_DEB_URL" "$VIRTUALGL_DEB_SHA256" libegl1
    else
        set -- "$VIRTUALGL_RPM_URL" "$VIRTUALGL_RPM_SHA256" libglvnd-egl
    fi
    if [ -z "$1" ] || is_done virtualgl "$2"; then return; fi
    fetch VirtualGL "$1" "$2" "$WORK/virtualgl.$FAMILY"
    install_packages "$WORK/virtualgl.$FAMILY" "$3"
    mark_done virtualgl "$2"
}

# An image that has PipeWire's PulseAudio service keeps it.
install_sound() {
    if ! has pulseaudio && ! has pipewire-pulse; then
        if [ "$FAMILY" = deb ]; then
            install_packages pulseaudio
        else
            install_packages pipewire-pulseaudio wireplumber
        fi
    fi
    has pactl || install_packages pulseaudio-utils
}
