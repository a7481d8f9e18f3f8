#!/bin/sh
# Usage: test_pythons.sh [VERSION...]
# On each Python, install the last commit from its git URL into an empty environment, with the pip that the Python
# brings, and convert and verify a sample.
set -eu
[ $# -gt 0 ] || set -- 3.7 3.8 3.9 3.10 3.11 3.12 3.13 3.14
url="git+file://$PWD@$(git rev-parse HEAD)"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for version in "$@"; do
    python=$(tools/find_python.sh "$version")
    "$python" -m venv "$work/$version"
    bin="$work/$version/bin"
    "$bin/pip" install --quiet --no-compile "$url"
    echo "Python $version: $("$bin/pip" freeze --all | grep -iE '^(pip|tensorflow|keras|tf.keras|numpy)==' | xargs)"
    "$bin/k2sm" convert --quiet sample_models/shapes.h5 "$work/$version/export"
    "$bin/k2sm" verify sample_models/shapes.h5 "$work/$version/export"
    rm -rf "${work:?}/$version"
done
