#!/bin/sh
# The data and the configuration stay, even after a purge.
set -e
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
  systemctl disable --now binweave.service moray.service
fi
