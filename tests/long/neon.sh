#!/usr/bin/env bash
# The kernel tests with real NEON instructions, on x86 Linux: neon.sh FOLDER [PYTEST ARGUMENTS]
# Needs qemu-user-static, micromamba, uv, and llmchat in the Python on PATH. FOLDER gets an Arm Python.
#
# The host compiles the kernels, for Linux or with MACOS=1 for a Mac. With SLOW=1, the Arm Python does it itself.
set -euo pipefail
arm="$(realpath -m "$1")"
shift
cd "$(dirname "$0")/../.."
[ $# -gt 0 ] || set -- tests/kernels/test_{products,attention}.py tests/engine/test_{forward,hybrids}.py \
    tests/{pictures/test_families,embedding/test_embedder}.py

[ -d "$arm" ] || micromamba create --yes --quiet --prefix "$arm" --platform linux-aarch64 \
    --override-channels --channel conda-forge python=3.12 sysroot_linux-aarch64=2.28 libstdcxx
uv pip install --quiet --target "$arm/packages" --python-version 3.12 --python-platform aarch64-manylinux_2_31 \
    --only-binary :all: --requirements pyproject.toml pytest
HOST_PYTHON="$(command -v python3)"
HOST_PATH="$(python3 -c 'import llmchat; print(llmchat.__path__[0])')/.."
export HOST_PYTHON HOST_PATH
unset NUMBA_CPU_NAME NUMBA_CPU_FEATURES PYTHONDONTWRITEBYTECODE

# Python takes this script for itself, so that the processes that it starts are emulated too.
cat > "$arm/bin/emulated" <<SCRIPT
#!/bin/sh
exec qemu-aarch64-static -L "$arm/aarch64-conda-linux-gnu/sysroot" -E LD_LIBRARY_PATH="$arm/lib" \\
    -0 "$arm/bin/emulated" "$arm/bin/python3.12" "\$@"
SCRIPT
chmod +x "$arm/bin/emulated"

on() {  # CPU PYTHON_ARGUMENTS...
    QEMU_CPU="$1" PYTHONPATH="$arm/packages:$HOST_PATH" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 "$arm/bin/emulated" "${@:2}"
}

# The cores of a Raspberry Pi 4 and 5.
chosen="from llmchat.core.engine.cpu.kernels.simd.target import ISA; print(type(ISA).__name__)"
chosen="$(on cortex-a72 -c "$chosen") $(on cortex-a76 -c "$chosen")"
[ "$chosen" = "Portable Neon" ] || { echo "The kernels that were chosen are wrong: $chosen." >&2; exit 1; }

cpu=cortex-a76 plugin=(-p tests.long.neon_guest) cache="$arm/from-host"
[ -z "${MACOS:-}" ] || cpu=max,sve=off,pauth=off
[ -z "${SLOW:-}" ] || plugin=() cache="$arm/own"
on "$cpu" -m pytest -q -o cache_dir="$cache" "${plugin[@]}" "$@"
