#!/bin/sh
# selkies FOLDER USER OPTION...: serve this X session as H.264. FOLDER has `password` and `tls.pem`.
set -eu

SELKIES_BASIC_AUTH_PASSWORD=$(cat "$1/password")
export SELKIES_BASIC_AUTH_PASSWORD
tls=$1/tls.pem
user=$2
shift 2

# Without streaming mode a still screen is not encoded. Only a constant rate follows a slow link,
# and the least quantizer keeps an easy picture from using all of it.
exec selkies "$@" --basic-auth-user="$user" \
    --enable-https=true --https-cert="$tls" --https-key="$tls" \
    --encoder=h264enc --video-streaming-mode=false --framerate=60 \
    --rate-control-mode=cbr --video-bitrate=16000 --video-min-qp=22 \
    --audio-frame-duration-ms=20 --file-manager-path="$HOME" \
    --enable-binary-clipboard=false --printing-enabled=false --gamepad-enabled=false \
    --second-screen=false --enable-sharing=false --enable-dual-mode=false \
    '--microphone-enabled=false|locked' '--webcam-enabled=false|locked'
