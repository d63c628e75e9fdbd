#!/bin/bash
# Fuses and inspects on aarch64 with JetPack 6's Python and NumPy, under qemu:  tests/arm/run.sh DIRECTORY
# Needs micromamba, and Debian's qemu-user-static and libc6-, libstdc++6- and libgomp1-arm64-cross.
set -euo pipefail

environment_directory=$1
cd "$(dirname "$0")/../.."
for program in qemu-aarch64-static micromamba; do
    command -v $program >/dev/null || { echo "run.sh: $program is not installed." >&2; exit 2; }
done

if [[ ! -e $environment_directory/.done ]]; then
    rm -rf "$environment_directory"
    CONDA_OVERRIDE_GLIBC=2.35 micromamba create --yes --quiet --no-pyc --prefix "$environment_directory" --platform linux-aarch64 \
        --override-channels --channel conda-forge python=3.10
    # pip evaluates markers for the Python that runs it, so the dependencies of 3.10 alone are listed explicitly.
    .venv/bin/pip install --quiet --no-compile --no-warn-conflicts --target "$environment_directory/packages" --python-version 3.10 --only-binary :all: \
        --platform manylinux2014_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux_2_28_aarch64 \
        -c jetson/constraints.txt . tomli exceptiongroup
    rm -r "$environment_directory/packages/unglint"
    touch "$environment_directory/.done"
fi

.venv/bin/python -m tests.arm.compare env "PYTHONPATH=$environment_directory/packages" "NUMBA_CACHE_DIR=$environment_directory/numba" \
    qemu-aarch64-static -cpu cortex-a76 -L /usr/aarch64-linux-gnu "$environment_directory/bin/python"
