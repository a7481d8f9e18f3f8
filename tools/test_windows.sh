#!/bin/sh
# Test Windows's own Python and TensorFlow under Wine: test_windows.sh [PYTEST_ARGUMENT...]
# STACK=reference takes Python 3.7 with TensorFlow 1.15 instead of the current stack.
set -eu
cd "$(dirname "$0")/.."

case "${STACK:=current}" in
reference) version=3.7 ;;
current) version=3.14 ;;
*) echo "There is no stack named $STACK: choose reference or current." >&2 && exit 2 ;;
esac
windows="$PWD/.envs/windows-$STACK"
tools="$PWD/.envs/windows-tools"

command -v micromamba >/dev/null || { echo "This needs micromamba, to fetch Python for Windows." >&2 && exit 1; }
if ! command -v wine >/dev/null; then
    [ "$(id -u)" = 0 ] || { echo "This needs Wine: apt-get install wine wine64" >&2 && exit 1; }
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends wine wine64 >/dev/null
fi

# pip cannot resolve requirements for another system, and uv can.
if [ ! -x "$tools/bin/uv" ]; then
    "$(tools/find_python.sh current)" -m venv "$tools"
    "$tools/bin/python" -m pip install --quiet uv
fi
uv() { "$tools/bin/uv" --quiet "$@" --python "$tools/bin/python"; }

# Built from a copy, since setuptools would pack whatever an earlier build left in build/.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -R k2sm setup.cfg setup.py pyproject.toml README.md LICENSE "$scratch"
uv build --wheel "$scratch"
wheel=$(echo "$scratch"/dist/*.whl)

if ! cmp -s setup.cfg "$windows/installed"; then
    echo "Creating .envs/windows-$STACK."
    rm -rf "$windows"
    micromamba create --yes --quiet --prefix "$windows" --platform win-64 --override-channels -c conda-forge \
        "python=$version"
    rm -rf "$windows/lib" # it hides Lib from Wine
    rm -f "$windows/DLLs/_wmi.pyd" # `platform` does without it, and it calls a function that Wine 8 lacks
    uv pip install --target "$windows/Lib/site-packages" --python-platform x86_64-pc-windows-msvc \
        --python-version "$version" pip "k2sm[test] @ file://$wheel"
    cp setup.cfg "$windows/installed"
fi

export WINEPREFIX="$PWD/.envs/wine" WINEDEBUG=-all WINEPATH="Z:$windows/Library/bin" LC_ALL=C.UTF-8
[ -f "$WINEPREFIX/system.reg" ] || WINEDLLOVERRIDES="mscoree,mshtml=" wine wineboot --init
export WINEDLLOVERRIDES="ucrtbase=n,b" # NumPy 2 aborts on Wine's own C library, which k2sm.exe needs
unset PYTHONPATH

# Python under Wine takes only pipes and terminals as standard streams.
windows_python() {
    : | { wine "$windows/python.exe" -I "$@" 2>&1 && echo 0 >"$scratch/status" || echo $? >"$scratch/status"; } | cat
    return "$(cat "$scratch/status")"
}

# Windows's own pip, because it makes k2sm.exe. With -I the tests see this copy, and not the checkout.
windows_python -m pip install --quiet --no-index --no-deps --force-reinstall --no-compile \
    --no-warn-script-location --disable-pip-version-check "Z:$wheel"
[ $# -gt 0 ] || set -- tests/windows tests/export/test_destination.py tests/source/test_shared_reading.py
windows_python -m pytest -q -p no:cacheprovider "$@"
