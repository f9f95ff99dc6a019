#!/bin/sh
# Makes the account and, once, a configuration for each service with passwords of its own.
set -e
[ "$1" = configure ] || exit 0

getent passwd binweave >/dev/null ||
  useradd --system --user-group --home-dir /var/lib/binweave --shell /usr/sbin/nologin binweave
install -d -m 750 -o binweave -g binweave /var/lib/binweave
install -d -m 750 -g binweave /etc/binweave

configure() {
  file=/etc/binweave/$1.yaml
  shift
  if [ ! -e "$file" ]; then
    binweave init --config "$file" "$@"
    chgrp binweave "$file"
    chmod 640 "$file"
  fi
}
configure binweave --data-dir /var/lib/binweave/data
configure moray --data-dir /var/lib/binweave/moray --moray

# A running server is left alone: its operator chooses when it restarts.
[ ! -d /run/systemd/system ] || systemctl daemon-reload
