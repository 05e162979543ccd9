#!/usr/bin/env bash
# Windows' Python under Wine, on x86 Linux, with the last commit installed. FOLDER gets both of them.
#
#   windows.sh FOLDER                    the tests, folder by folder
#   windows.sh FOLDER ARGUMENTS...       Python with these arguments, such as -m llmchat list
#
# Needs micromamba, uv, and Debian's wine, wine64 and gcc-mingw-w64-x86-64-win32.
set -euo pipefail
folder="$(realpath -m "$1")"
python="$folder/python"
shift
cd "$(dirname "$0")/../.."

# Wine 8's own C runtime lacks functions that NumPy calls, so conda-forge's is used.
export WINEPREFIX="$folder/wine" WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b" WINEPATH="Z:$python/Library/bin"
export OPENBLAS_CORETYPE=Sandybridge  # NumPy's matrix products for newer CPUs crash under Wine
export HF_HOME="Z:${HF_HOME:-$HOME/.cache/huggingface}"  # so that no model is downloaded a second time
export HF_HUB_DISABLE_SYMLINKS=1  # Wine only pretends to make them
unset HF_HUB_ETAG_TIMEOUT PYTHONPATH PYTHONDONTWRITEBYTECODE LLMCHAT_CACHE LLMCHAT_CONFIG LLMCHAT_DATA

if [ ! -e "$python/bcryptprimitives.dll" ]; then
    mkdir -p "$folder"
    micromamba create --yes --quiet --prefix "$python" --platform win-64 \
        --override-channels --channel conda-forge python=3.12
    # What Wine 8 lacks is hidden from Python, whose libraries then do without.
    rm "$python/DLLs/_wmi.pyd"
    for lacking in _winapi.CopyFile2 _socket.TCP_KEEP{IDLE,INTVL,CNT}; do
        echo "import ${lacking%.*}; vars(${lacking%.*}).pop('${lacking#*.}', None)"
    done > "$python/Lib/site-packages/wine.pth"
    wineboot --init >/dev/null 2>&1
    winecfg -v win10 >/dev/null 2>&1
    # Rust extensions, such as tiktoken, need this one function.
    x86_64-w64-mingw32-gcc -shared -x c - -o "$python/bcryptprimitives.dll" -ladvapi32 <<'C'
#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID, ULONG);
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) { return SystemFunction036(data, size); }
C
fi
uv pip install --quiet --python-platform x86_64-pc-windows-msvc --python-version 3.12 \
    --target "$python/Lib/site-packages" --reinstall-package llmchat \
    "llmchat[test] @ git+file://$PWD@$(git rev-parse HEAD)"

# Under Wine, Python takes only pipes for its streams, and /etc/gitconfig would be this machine's.
# Wine is ended afterwards, since a process that was killed as it started can keep the pipe open.
run() { : | (trap 'wineserver -k || :' EXIT; GIT_CONFIG_NOSYSTEM=1 wine "$python/python.exe" "$@") 2>&1 | cat; }

if [ $# -gt 0 ]; then
    run "$@"
    exit
fi
left_out=tests/kernels/test_instruction_sets.py  # it would compile every kernel four more times
status=0
for tests in $(git ls-files 'tests/*test_*.py' | cut -d/ -f1,2 | uniq); do
    run -m pytest -q -o cache_dir="Z:$folder/pytest" --ignore=$left_out "$tests" || status=1
done
exit $status
