#!/bin/sh
# Serve an Xfce desktop by $PROTOCOL. The display stays closed unless all of this succeeds.
set -eu

# The settings go here.

# include system.sh
# include packages.sh
# include driver.sh
# include kernel.sh
# include cuda.sh
# include licence.sh
# include desktop.sh
# The protocols' scripts go here.

begin
close_display
install_xfce
install_fonts
"install_$PROTOCOL"
if has_gpu "$NVIDIA"; then
    install_driver
    check_driver
    install_licence
elif [ -n "$DRIVER_URL$LICENCE_TOKEN_URL" ]; then
    say "there is no NVIDIA GPU, so no driver or licence is installed"
fi
if has_gpu "$NVIDIA" "$AMD" "$INTEL"; then install_virtualgl; fi
install_kernel_drivers
install_cuda
add_user
add_session
"configure_$PROTOCOL"
if [ -n "${HOOK:-}" ]; then configure_hook; fi
open_display_later
say "set up; the display opens when cloud-init has finished"
