# shellcheck shell=bash
# apt checks the packages' names, and leaves this machine as it is.
sudo() { [[ $* == "apt-get update" ]] || "$@" --simulate; }
