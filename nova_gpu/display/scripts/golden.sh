#!/bin/sh
# Prepare a golden image: install what a desktop needs, and configure none of it. Run as root.
set -eu

# The settings go here.

# include system.sh
# include packages.sh
# include driver.sh
# include kernel.sh
# include cuda.sh
# The protocols' scripts go here.

# A deleted secret would stay on the disk, and in cloud-init's copies of the user data.
[ ! -e "$STATE/desktop" ] ||
    fail "this server has been a desktop, and holds its password; start from a fresh one"
for token in "$ROOT"/etc/nvidia/ClientConfigToken/*; do
    [ ! -e "$token" ] || fail "this server holds a licence token; start from a fresh one"
done

begin
for protocol in $ALL_PROTOCOLS; do "close_$protocol"; done
install_xfce
install_fonts
for protocol in $PROTOCOLS; do "install_$protocol"; done
install_driver
install_virtualgl
install_kernel_drivers
install_cuda
if [ -e "$STATE/old-kernels" ]; then
    apt_get purge "$(cat "$STATE/old-kernels")"
    rm "$STATE/old-kernels"
fi
# Each desktop makes a key of its own.
rm -f "$ROOT/etc/xrdp/key.pem" "$ROOT/etc/xrdp/cert.pem"
if [ "$FAMILY" = deb ]; then apt_get clean; fi
say "ready; shut this server down and make an image of it"
