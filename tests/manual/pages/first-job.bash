# shellcheck shell=bash
# apt checks the packages' names, and leaves this machine as it is.
sudo() { "$@" --simulate; }
