#!/bin/sh
# Resolve the requirements, from wheels alone, for platforms other than this one, and print what each would get.
set -eu
uv=${UV:-uv}
export MACOSX_DEPLOYMENT_TARGET=14.0

resolve() {
    platform=$1
    shift
    for python in "$@"; do
        pins=$("$uv" pip compile --quiet --no-header --no-annotate --only-binary :all: \
            --python-platform "$platform" --python-version "$python" setup.cfg)
        echo "$platform, Python $python: $(echo "$pins" | grep -E '^(tensorflow|keras|tf-keras|numpy)==' | xargs)"
    done
}

resolve aarch64-apple-darwin 3.8 3.9 3.10 3.11 3.12 3.13
resolve x86_64-apple-darwin 3.8 3.9 3.10 3.11 3.12
resolve aarch64-manylinux_2_31 3.8 3.9 3.10 3.11 3.12 3.13
resolve x86_64-pc-windows-msvc 3.8 3.9 3.10 3.11 3.12 3.13
