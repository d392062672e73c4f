# shellcheck shell=bash
# What `./dev test` leaves in a checkout.
mkdir -p build
ln -s "$BUILD" build/release
