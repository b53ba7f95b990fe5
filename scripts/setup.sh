#!/bin/sh
# Usage: setup.sh build|bench|test|ci
# Installs the packages that the purpose needs and this system lacks, on Debian and Ubuntu.
# Elsewhere it lists them. What is there is found by trying it, wherever it came from.
set -eu

purpose=${1:-}
case $purpose in
build | bench | test | ci) ;;
*) echo "Usage: $0 build|bench|test|ci" >&2 && exit 2 ;;
esac

has_command() { command -v "$1" >/dev/null; }
has_header() { echo "#include <$1>" | ${CC:-cc} -M -x c - >/dev/null 2>&1; }
has_library() { PATH="$PATH:/sbin:/usr/sbin" ldconfig -p 2>/dev/null | grep -q "$1"; }
has_python_header() {
    [ -f "$(python3 -c 'import sysconfig as s; print(s.get_path("include"))' 2>/dev/null)/Python.h" ]
}
has_pocl() { grep -qs pocl /etc/OpenCL/vendors/*.icd; }

# need|want PACKAGE PROBE...: the work cannot start without what it needs.
need() { package=$1 && shift && { "$@" || needed="$needed $package"; }; }
want() { package=$1 && shift && { "$@" || wanted="$wanted $package"; }; }

find_missing() {
    needed='' wanted=''
    need gcc has_command "${CC:-cc}"
    need libc6-dev has_header stdio.h
    need binutils has_command objcopy
    need cmake has_command cmake
    need opencl-c-headers has_header CL/cl_platform.h
    need libxxhash-dev has_header xxhash.h
    need libjansson-dev has_header jansson.h
    [ "$purpose" != build ] || return 0

    want ocl-icd-libopencl1 has_library libOpenCL.so.1
    want pocl-opencl-icd has_pocl
    want libclblast1 has_library libclblast.so
    want libopenblas0-pthread has_library libopenblas.so.0
    [ "$purpose" != bench ] || return 0

    need libcmocka-dev has_header cmocka.h
    need g++ has_command "${CXX:-c++}"
    want python3 has_command python3
    want python3-dev has_python_header
    want python3-venv python3 -c 'import ensurepip' 2>/dev/null
    want git has_command git
    want pkg-config has_command pkg-config
    want groff-base has_command groff
    want dpkg-dev has_command dpkg-shlibdeps
    want file has_command file
    [ "$purpose" != test ] || return 0

    need clang-format-14 has_command clang-format-14
    need clang-tidy-14 has_command clang-tidy-14
    need musl-tools has_command musl-gcc
    need shellcheck has_command shellcheck
    needed="$needed$wanted" wanted=''
}

apt_get() {
    sudo=''
    [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@"
}

find_missing
[ -n "$needed$wanted" ] || exit 0

if has_command apt-get; then
    echo "Installing missing packages:$needed$wanted"
    apt_get update || true
    # shellcheck disable=SC2086 # lists of words
    apt_get install --no-install-recommends $needed $wanted ||
        { [ -z "$needed" ] || apt_get install --no-install-recommends $needed; } || true
    find_missing
fi

[ -z "$wanted" ] || echo "Going on without these packages (Debian's names):$wanted" >&2
if [ -n "$needed" ]; then
    echo "Install these packages (Debian's names), and try again:$needed" >&2
    exit 1
fi
