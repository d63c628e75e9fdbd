#!/bin/bash
# Boots a real systemd in new namespaces, installs the shipped unit there and checks it. Needs root.
# Inside them, the host's files are read-only, and its units, network and kernel settings are inaccessible.
set -euo pipefail
script=$(readlink -f "$0")
repository=${script%/tests/*}
unglint=$repository/.venv/bin/unglint

boot_systemd() {
    mount --make-rprivate /
    mount -t tmpfs tmpfs /run
    cp -a /etc /run/etc
    mount --bind /run/etc /etc
    for directory in /var /tmp; do mount -t tmpfs tmpfs $directory; done
    mkdir -p /var/tmp /var/log /run/dev/{shm,pts} /run/units
    for node in null zero random urandom tty; do cp -a /dev/$node /run/dev/; done
    ln -s /proc/self/fd/0 /run/dev/stdin
    mount --bind /run/dev /dev
    mount -o remount,bind,dev /dev
    mount -t sysfs -o ro sysfs /sys
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mount --bind -o ro /proc/sys /proc/sys
    mount -o remount,bind,ro /

    # The service cannot access home directories, which may contain this checkout and its Python.
    mkdir /run/{python,site,source}
    mount --bind "$("$repository/.venv/bin/python" -c 'import sys; print(sys.base_prefix)')" /run/python
    mount --bind "$repository"/.venv/lib/python3*/site-packages /run/site
    mount --bind "$repository" /run/source
    mkdir -p /var/cache/ldconfig
    ldconfig -X /run/python/lib
    /run/python/bin/python3 -m venv --without-pip /run/venv
    printf '/run/source\n/run/site\n' >"$(echo /run/venv/lib/python3*/site-packages)/checkout.pth"
    sed '1c#!/run/venv/bin/python' "$unglint" | install /dev/stdin /run/venv/bin/unglint

    "$repository/systemd/install.sh" /run/venv
    cp /etc/systemd/system/unglint.service /run/units/
    mkdir /run/units/unglint.service.d
    # There is no journal here, and none of the standard targets.
    printf '[Service]\nStandardError=append:/var/log/unglint.log\nStandardOutput=null\n' >/run/units/unglint.service.d/log.conf
    for name in check sysinit basic shutdown network-online; do
        printf '[Unit]\nDefaultDependencies=no\n' >/run/units/$name.target
    done
    "$repository/.venv/bin/python" -c "import fcntl, socket; fcntl.ioctl(socket.socket(), 0x8914, b'lo'.ljust(16, b'\0') + b'\x49'.ljust(24, b'\0'))"  # loopback up
    exec setpriv --bounding-set -sys_module,-sys_time,-sys_boot,-sys_rawio env -i container=unglint-test \
        SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH=/none SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/none \
        /lib/systemd/systemd --unit=check.target --log-target=null
}

check_service() {
    trap 'tail -n 40 /var/log/unglint.log' ERR
    get_property() { systemctl show --value -p "$1" unglint; }
    wait_until() { for _ in $(seq 600); do eval "$1" && return; sleep 0.2; done; echo "Timed out after 120 s waiting for: $1"; false; }
    wait_until 'systemctl is-active -q check.target 2>/dev/null'

    systemctl start unglint
    grep -q '"ready"' /var/log/unglint.log
    [ "$(ps -o user= -p "$(get_property MainPID)")" = unglint ]
    [ "$(ps -L -o ni= -p "$(get_property MainPID)" | sort -nu | xargs)" = "-5 0" ]
    export NUMBA_CACHE_DIR=/tmp/numba
    "$unglint" plc --parts 2 | tee /tmp/verdicts
    grep -q 'part 1: reject' /tmp/verdicts
    grep -q 'part 2: accept' /tmp/verdicts
    echo "ok: it starts as the user unglint, and returns verdicts"

    kill -STOP "$(get_property MainPID)"
    wait_until '[ "$(get_property NRestarts) $(get_property SubState)" = "1 running" ]'
    grep -q 'Fatal Python error: Aborted' /var/log/unglint.log
    "$unglint" plc --part-id 55 --json | grep -q '"result_id": 3, "verdict": "reject"'
    echo "ok: the watchdog restarts it after a hang, and its IDs continue"

    systemctl stop unglint
    [ "$(get_property Result) $(get_property ExecMainStatus)" = "success 0" ]
    tail -n 1 /var/log/unglint.log | grep -q '"stopped"'
    echo "ok: it stops cleanly"
}

case "${1:-}" in
boot) boot_systemd ;;
check) set -E; check_service ;;
*)
    cgroup_directory=$(findmnt -n -t cgroup2 -o TARGET | head -n 1)$(sed -n 's/^0:://p' /proc/self/cgroup)/unglint-test-$$
    mkdir "$cgroup_directory"
    (echo 0 >"$cgroup_directory/cgroup.procs"; exec unshare --pid --mount --net --uts --ipc --cgroup --fork --kill-child --mount-proc "$script" boot) &
    unshare_pid=$!
    trap 'kill -KILL $unshare_pid; sleep 1; find "$cgroup_directory" -depth -type d -delete' EXIT
    until systemd_pid=$(pgrep -P $unshare_pid -x systemd); do kill -0 $unshare_pid; sleep 0.2; done
    nsenter --target "$systemd_pid" --pid --mount --net --uts --ipc "$script" check
    ;;
esac
