#!/bin/sh
# Usage: install_beside.sh RELEASE FOLDER
# Make an environment such as a user of that TensorFlow has, and add k2sm with plain pip.
# Fail if that changes any package that was there.
set -eu
uv=${UV:-uv} folder=$2

case "$1" in
2.10) python=3.10 packages="tensorflow==2.10.1 numpy<2" ;; # it sets no bound, and cannot import NumPy 2
2.15) python=3.11 packages="tensorflow==2.15.1" ;;
2.19) python=3.12 packages="tensorflow==2.19.0" ;;
*) echo "Choose TensorFlow 2.10, 2.15 or 2.19." >&2 && exit 2 ;;
esac

echo "Installing k2sm beside TensorFlow $1 in $folder."
python=$(tools/find_python.sh $python)
"$uv" venv --quiet --clear --seed --python "$python" "$folder"
# shellcheck disable=SC2086
"$uv" pip install --quiet --python "$folder" $packages
"$folder/bin/python" -m pip freeze >"$folder/before.txt"
"$folder/bin/python" -m pip install --quiet --editable ".[test]"
"$folder/bin/python" -m pip freeze >"$folder/after.txt"

if grep --invert-match --line-regexp --fixed-strings --file "$folder/after.txt" "$folder/before.txt"; then
    echo "Installing k2sm replaced the packages above." >&2
    exit 1
fi
