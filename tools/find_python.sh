#!/bin/sh
# Print a Python for the stack "reference" or "current", or of a version such as 3.10, or fail. It looks on PATH and in
# pyenv, then asks conda for one. REFERENCE_PYTHON and CURRENT_PYTHON name one instead.
set -eu

case "$1" in
reference) versions="3.7" chosen="${REFERENCE_PYTHON:-}" ;;
current) versions="3.14 3.13 3.12 3.11 3.10" chosen="${CURRENT_PYTHON:-}" ;;
3.*) versions="$1" chosen="" ;;
*) echo "There is no stack named $1: choose reference, current or a Python version." >&2 && exit 2 ;;
esac
[ -z "$chosen" ] || { echo "$chosen" && exit; }

if [ "$1" = reference ] && [ "$(uname -m)" != x86_64 ]; then
    echo "The reference stack needs an x86-64 machine: TensorFlow 1.15 is built for no other." >&2
    exit 1
fi

# Only running a Python tells: a pyenv shim may be on PATH and fail, and Debian's may lack ensurepip.
use_if_it_works() {
    if "$1" -c 'import ensurepip, ssl, sys, venv; print(sys.executable)' 2>/dev/null; then exit; fi
}

pyenv_root=$(pyenv root 2>/dev/null || echo "${PYENV_ROOT:-$HOME/.pyenv}")
for version in $versions; do
    for python in "python$version" "$pyenv_root/versions/$version".*/bin/python; do
        use_if_it_works "$python"
    done
done

version=${versions%% *}
prefix="$PWD/.envs/python$version"
[ ! -f "$prefix/installed" ] || use_if_it_works "$prefix/bin/python"
for conda in micromamba mamba conda; do
    command -v "$conda" >/dev/null || continue
    echo "Installing Python $version with $conda" >&2
    rm -rf "$prefix"
    if "$conda" create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "python=$version" >&2; then
        touch "$prefix/installed"
        use_if_it_works "$prefix/bin/python"
    fi
done

echo "Found no Python ($versions) on PATH, in pyenv or through conda." >&2
exit 1
