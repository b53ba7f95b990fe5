#!/bin/sh
# Usage: setup-python.sh PYTHON BUILD
# Makes a virtual environment in BUILD with what the Python package needs to be built and tested,
# and prints its interpreter. If that cannot be done, it says so and prints nothing.
set -u
requirements=$(dirname "$0")/../tests/python/requirements.txt

prepare() {
    venv=$(realpath -m "$2")/venv-$("$1" -c 'import sys; print(sys.implementation.cache_tag)') &&
        [ -f "$("$1" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ] ||
        return
    cmp -s "$requirements" "$venv/requirements.txt" && return
    echo "Installing the Python packages of the tests into $venv"
    "$1" -m venv "$venv" &&
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
            --retries 1 -r "$requirements" &&
        cp "$requirements" "$venv"
}

if prepare "$@" >&2; then
    echo "$venv/bin/python"
else
    echo "Going on without the Python package. It needs $1 3.10 or later, with its headers," \
        "venv and pip." >&2
fi
