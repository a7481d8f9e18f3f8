#!/bin/sh
# Resolve the requirements for other platforms, and print what each would get.
# All must have wheels, except PyYAML, which installs without a compiler.
set -eu
uv=${UV:-uv}
export MACOSX_DEPLOYMENT_TARGET=14.0
requirements=$(sed -n '/^install_requires/,/^$/s/^ \{4\}//p' setup.cfg)

resolve() {
    platform=$1
    shift
    for python in "$@"; do
        pins=$(echo "$requirements" | "$uv" pip compile --quiet --no-header --no-annotate --only-binary :all: --no-binary pyyaml \
            --python-platform "$platform" --python-version "$python" -)
        echo "$platform, Python $python: $(echo "$pins" | grep -E '^(tensorflow|keras|tf-keras|numpy)==' | xargs)"
    done
}

resolve aarch64-apple-darwin 3.8 3.9 3.10 3.11 3.12 3.13 3.14
resolve x86_64-apple-darwin 3.8 3.9 3.10 3.11 3.12
resolve aarch64-manylinux_2_31 3.8 3.9 3.10 3.11 3.12 3.13 3.14
resolve x86_64-pc-windows-msvc 3.8 3.9 3.10 3.11 3.12 3.13 3.14
