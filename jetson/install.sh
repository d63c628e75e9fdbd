#!/bin/bash
# Installs unglint with its GPU back end on JetPack 6 or 7:  sudo jetson/install.sh [VENV]
set -euo pipefail

repository=$(cd "$(dirname "$0")/.." && pwd)
venv=${1:-/opt/unglint}
exit_with_error() { echo "install.sh: $1" >&2; exit 2; }

[[ -r /etc/nv_tegra_release ]] || exit_with_error "This is not a Jetson. On a PC with CUDA, run: pip install '.[cuda]' tensorrt"
release=$(sed -nE '1s/^# R([0-9]+) .*/\1/p' /etc/nv_tegra_release)
((${release:-0} >= 36)) || exit_with_error "This Jetson has L4T ${release:-of an unknown release}. Flash JetPack 6.1 or later."
((EUID == 0)) || exit_with_error "Run it with sudo."

apt-get update
apt-get install --yes nvidia-jetpack python3-libnvinfer python3-venv python3-dev build-essential

# TensorRT's bindings exist only for the system's Python.
/usr/bin/python3 -m venv --system-site-packages "$venv"
"$venv/bin/pip" install --upgrade pip
# PyCUDA is built from source, and finds the toolkit through nvcc.
PATH=/usr/local/cuda/bin:$PATH "$venv/bin/pip" install -c "$repository/jetson/constraints.txt" "${repository}[cuda,basler]"

# Access to the GPU, serial controllers and USB cameras. The service user gets these groups from its unit.
for group in video render dialout plugdev; do
    if [[ -n ${SUDO_USER:-} ]] && getent group "$group" >/dev/null; then
        usermod --append --groups "$group" "$SUDO_USER"
    fi
done

echo "Installed. Log in again, then check it: $venv/bin/unglint doctor, and $venv/bin/unglint gpu"
