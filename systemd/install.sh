#!/bin/bash
# Installs the service, its user and its device rules. Run it again to upgrade; settings and records are preserved.
# Usage: sudo systemd/install.sh [VENV]
set -euo pipefail
source_directory=$(dirname "$(readlink -f "$0")")
venv=$(realpath -s "${1:-/opt/unglint}")
exit_with_error() { echo "install.sh: $1" >&2; exit 2; }

[ "$(id -u)" = 0 ] || exit_with_error "Run it as root."
[[ $venv =~ ^[A-Za-z0-9/._-]+$ ]] || exit_with_error "$venv has characters that a unit file would misread. Use /opt/unglint."
[ -x "$venv/bin/unglint" ] || exit_with_error "$venv/bin/unglint is missing. Install unglint there first."
case "$venv" in /home/* | /root/*) exit_with_error "The service cannot access home directories. Install unglint in /opt/unglint." ;; esac

install -D -m 644 "$source_directory/unglint.sysusers" /etc/sysusers.d/unglint.conf
install -D -m 644 "$source_directory/unglint.tmpfiles" /etc/tmpfiles.d/unglint.conf
install -D -m 644 "$source_directory/70-unglint.rules" /etc/udev/rules.d/70-unglint.rules
sed "s|/opt/unglint|$venv|" "$source_directory/unglint.service" | install -D -m 644 /dev/stdin /etc/systemd/system/unglint.service
systemd-sysusers unglint.conf
install -d -o unglint -g unglint -m 750 /var/lib/unglint

if [ ! -e /etc/unglint/station.toml ]; then
    "$venv/bin/unglint" init /etc/unglint >/dev/null
    sed -i 's|^data = "data" *|data = "/var/lib/unglint"  |' /etc/unglint/station.toml
    chgrp -R unglint /etc/unglint
    chmod -R u=rwX,g=rX,o= /etc/unglint  # it may hold the screen's token
fi

systemctl enable --no-reload unglint.service
if [ -d /run/systemd/system ]; then
    systemd-tmpfiles --create unglint.conf
    udevadm control --reload && udevadm trigger --subsystem-match=usb --subsystem-match=tty
    systemctl daemon-reload
fi
echo "Edit /etc/unglint/station.toml, then: systemctl restart unglint"
