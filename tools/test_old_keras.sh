#!/bin/sh
# Test --python against real old releases of Keras, whose environments are made under .envs/ on first use.
# The first argument is the Python that k2sm is installed in; the others go to pytest.
# Needs x86-64 Linux, and pyenv or conda for Python 2.7, 3.6 and 3.7.
set -eu
cd "$(dirname "$0")/.."

# Print a Python of this version that has pip.
find_python() {
    pyenv_root=$(pyenv root 2>/dev/null || echo "${PYENV_ROOT:-$HOME/.pyenv}")
    prefix="$PWD/.envs/python$1"
    for python in "$pyenv_root/versions/$1".*/bin/python "$prefix/bin/python"; do
        if "$python" -m pip --version >/dev/null 2>&1; then echo "$python" && return; fi
    done
    for conda in micromamba mamba conda; do
        command -v "$conda" >/dev/null || continue
        rm -rf "$prefix"
        if "$conda" create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "python=$1" pip >&2; then
            echo "$prefix/bin/python" && return
        fi
    done
    echo "Found no Python $1 in pyenv or through conda." >&2
    return 1
}

# make_environment NAME VERSION PACKAGE...: the marker is written last, and lists what was installed.
make_environment() {
    folder="$PWD/.envs/old/$1" version=$2
    shift 2
    [ "$(cat "$folder/installed" 2>/dev/null)" != "$*" ] || return 0
    echo "Creating $folder"
    rm -rf "$folder"
    python=$(find_python "$version")
    if [ "$version" = 2.7 ]; then
        "$python" -m pip install --quiet --target "$folder/virtualenv" "virtualenv<17"
        "$python" "$folder/virtualenv/virtualenv.py" --quiet --no-download "$folder"
    else
        "$python" -m venv "$folder"
    fi
    "$folder/bin/python" -m pip install --quiet --upgrade "pip>=20.3,<22"
    # Without dependencies: Keras 1 would bring Theano, and TensorFlow brings TensorBoard.
    "$folder/bin/python" -m pip install --quiet --no-deps --no-compile "$@"
    echo "$*" >"$folder/installed"
}

make_environment keras-1.2.2 3.6 keras==1.2.2 tensorflow==1.1.0 h5py==2.7.0 numpy==1.12.1 scipy==0.19.0 \
    protobuf==3.3.0 pyyaml==5.4.1 six
make_environment keras-2.0.8-py2 2.7 keras==2.0.8 tensorflow==1.3.0 h5py==2.7.1 numpy==1.13.3 scipy==0.19.1 \
    protobuf==3.4.0 pyyaml==5.4.1 six backports.weakref mock==2.0.0 pbr==5.11.1 funcsigs
make_environment keras-2.2.4 3.6 keras==2.2.4 tensorflow==1.12.0 h5py==2.9.0 numpy==1.15.4 scipy==1.1.0 \
    protobuf==3.6.1 pyyaml==5.4.1 six keras-applications==1.0.8 keras-preprocessing==1.0.9 absl-py==0.7.1 \
    astor==0.7.1 gast==0.2.2 termcolor==1.1.0
make_environment tfkeras-2.4 3.7 tensorflow-cpu==2.4.4 h5py==2.10.0 numpy==1.19.5 protobuf==3.20.3 six \
    tensorflow-estimator==2.4.0 keras-preprocessing==1.1.2 absl-py==0.15.0 astunparse==1.6.3 flatbuffers==1.12 \
    gast==0.3.3 opt-einsum==3.3.0 termcolor==1.1.0 typing-extensions==3.7.4.3 wrapt==1.12.1

if [ $# -gt 0 ]; then
    python=$1
    shift
else
    make env-current
    python=.envs/current/bin/python
fi
K2SM_OLD_ENVIRONMENTS="$PWD/.envs/old" exec "$python" -m pytest -q tests/old_environments "$@"
