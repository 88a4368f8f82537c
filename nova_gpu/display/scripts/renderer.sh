#!/bin/sh
# Find the GPU that VirtualGL can draw on.

# find_gpu FUNCTION: set `device` and `renderer`, or fail. FUNCTION DEVICE prints as glxinfo does.
# The first device may be the emulated adapter, or Mesa's software.
find_gpu() {
    for device in egl egl1 egl2 egl3; do
        renderer=$("$1" $device 2>/dev/null | renderer_in)
        is_software "$renderer" || return 0
    done
    return 1
}

renderer_in() { sed -n '/^OpenGL renderer string: /{s///p;q;}'; }

is_software() {
    case $1 in
    '' | *llvmpipe* | *softpipe*) return 0 ;;
    *) return 1 ;;
    esac
}
