#!/usr/bin/env bash
# The kernel tests with real NEON instructions, on x86 Linux: neon.sh FOLDER
# Needs qemu-user-static and micromamba. FOLDER gets an Arm Python.
set -euo pipefail
arm="$(realpath -m "$1")"
cd "$(dirname "$0")/../.."

[ -d "$arm" ] || micromamba create --yes --quiet --prefix "$arm" --platform linux-aarch64 \
    --override-channels --channel conda-forge python=3.12 sysroot_linux-aarch64=2.28 libstdcxx
python3 -m pip install --quiet --upgrade --target "$arm/packages" --python-version 3.12 --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 numba gguf psutil platformdirs pytest
python3 -m pip install --quiet --upgrade --target "$arm/packages" --no-deps .

export PYTHONPATH="$arm/packages"
qemu-aarch64-static -cpu neoverse-n1 -L "$arm/aarch64-conda-linux-gnu/sysroot" -E LD_LIBRARY_PATH="$arm/lib" \
    "$arm/bin/python3.12" -m pytest -q tests/kernels/test_products.py tests/engine/test_forward.py
