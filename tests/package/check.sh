#!/usr/bin/env bash
# Usage: check.sh CASE BUILD VERSION
# Lathe as its users get it. Each case_* function is a test, and runs in an empty folder.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$here/../..
build=$2
version=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export LATHE_CACHE_DIR=$work/cache POCL_CACHE_DIR=$work/pocl
unset MAKEFLAGS CFLAGS CXXFLAGS CMAKE_BUILD_TYPE DESTDIR

skip() { echo "skipped: $*" && exit 77; }
die() { echo "$*" && exit 1; }
require() { for tool; do command -v "$tool" >/dev/null || skip "$tool is not installed"; done; }
same() { [[ $1 == "$2" ]] || die "got \"$1\", wanted \"$2\""; }
needs_of() { readelf -d "$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'; }

# The tree is moved after installing, which nothing in it may notice.
install_lathe() {
    cmake --install "$build" --component Unspecified --prefix "$work/first" >/dev/null
    mv first prefix
    lib=$(dirname "$(find "$work/prefix" -name liblathe.a)")
}

run_apps() {
    for app; do
        same "$(./"$app")" "lathe $version: 34 78"
        if [[ $app == *shared ]]; then
            same "$(needs_of "$app" | grep lathe)" "liblathe.so.${version%%.*}"
        else
            same "$(needs_of "$app" | grep lathe)" ""
        fi
    done
}

build_and_run_app_project() {
    cmake -S "$here/app" -B app "$@"
    cmake --build app --parallel 2
    run_apps app/{c,cpp}_{shared,static}
}

check_tree() {
    same "$("$1/bin/lathe" --version)" "lathe $version"
    diff -r --exclude kernel.h "$root/include/lathe" "$1/include/lathe"
    diff "$root/kernels/lathe/kernel.h" "$1/include/lathe/kernel.h"
    for name in liblathe{,-files}.{a,so,"so.${version%%.*}","so.$version"} lathe{,-files}.pc \
        lathe-config.cmake; do
        [[ -s $(find "$1" -name "$name") ]] || die "$name is missing"
    done
    for path in man/man1/lathe.1 bash-completion/completions/lathe; do
        [[ -s $1/share/$path ]] || die "$path is missing"
    done
}

case_installs_everything() {
    install_lathe
    check_tree prefix
    same "$(needs_of prefix/bin/lathe | grep lathe)" ""
}

case_pkg_config() {
    require pkg-config
    install_lathe
    export PKG_CONFIG_PATH=$lib/pkgconfig LD_LIBRARY_PATH=$lib
    same "$(pkg-config --modversion lathe)" "$version"
    read -ra shared < <(pkg-config --cflags --libs lathe)
    read -ra static < <(pkg-config --cflags --libs --static lathe | sed s/-llathe/-l:liblathe.a/)
    cc -std=c11 -Wall -Wextra -Werror "$here/app/app.c" "${shared[@]}" -o c_shared
    cc -std=c11 "$here/app/app.c" "${static[@]}" -o c_static
    c++ -std=c++20 -Wall -Werror "$here/app/app.cpp" "${shared[@]}" -o cpp_shared
    run_apps c_shared c_static cpp_shared
}

case_find_package() {
    install_lathe
    build_and_run_app_project -DCMAKE_PREFIX_PATH="$work/prefix"
}

# It prints the layers of a file that is written here.
run_files_apps() {
    header='{"up.weight":{"dtype":"F16","shape":[1,2],"data_offsets":[0,4]}}'
    printf '\100\0\0\0\0\0\0\0%sabcd' "$header" >model.safetensors
    for app; do
        same "$(./"$app" .)" "up 1x2 f16"
        same "$(./"$app" absent)" "cannot open absent: No such file or directory"
    done
}

case_files_library_by_pkg_config() {
    require pkg-config
    install_lathe
    export PKG_CONFIG_PATH=$lib/pkgconfig LD_LIBRARY_PATH=$lib
    read -ra shared < <(pkg-config --cflags --libs lathe-files)
    read -ra static < <(pkg-config --cflags --libs --static lathe-files |
        sed -E 's/-l(lathe[a-z-]*)/-l:lib\1.a/g')
    cc -std=c11 -Wall -Wextra -Werror "$here/files_app/app.c" "${shared[@]}" -o c_shared
    cc -std=c11 "$here/files_app/app.c" "${static[@]}" -o c_static
    c++ -std=c++20 -Wall -Werror -x c++ "$here/files_app/app.c" "${shared[@]}" -o cpp_shared
    run_files_apps c_shared c_static cpp_shared
}

case_files_library_by_find_package() {
    install_lathe
    cmake -S "$here/files_app" -B app -DCMAKE_PREFIX_PATH="$work/prefix"
    cmake --build app
    run_files_apps app/{shared,static}
    same "$(needs_of app/static | grep lathe)" ""
}

case_fetch_content() {
    require git
    git init -q -b main remote
    cp -r "$root"/{CMakeLists.txt,cmake,declarations,include,reference,src,kernels,files,cli,tests} remote
    git -C remote add -A
    git -C remote -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false \
        commit -qm Lathe
    build_and_run_app_project -DLATHE_URL="file://$work/remote" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
    same "$(grep -ci 'jansson\|cmocka' app/CMakeCache.txt)" 0
    same "$(grep ^CMAKE_BUILD_TYPE: app/CMakeCache.txt)" CMAKE_BUILD_TYPE:STRING=
    flags=$(grep '"command".*c_static.dir' app/compile_commands.json | grep -o ' -[^ ]*' | xargs)
    same "$flags" "-I$work/app/_deps/lathe-src/include -o -c"
    cmake --install app --prefix "$work/outside"
    [[ ! -e outside ]] || die "installing the outside project installed Lathe's files"
}

# With Makefiles, CPack would first go through every target of the finished build. It has no such
# step for Ninja, and does not run it.
pack() { cpack -G "$1" -D CPACK_CMAKE_GENERATOR=Ninja --config "$build/CPackConfig.cmake" -B .; }

case_tarball() {
    pack TGZ
    tar xf lathe-*.tar.gz
    check_tree lathe-"$version"-linux-*/
}

case_deb() {
    require dpkg-deb dpkg-shlibdeps file
    pack DEB
    dpkg-deb -x lathe_"$version"_*.deb tree
    check_tree tree/usr
    same "$(dpkg-deb -f lathe_*.deb Depends | sed 's/ ([^)]*)//g')" "libc6, libjansson4"
}

case_links_only_the_c_library() {
    needs_of "$build/liblathe.so" >needs
    grep -q '^libc\.' needs
    same "$(grep -Ev '^(libc\.|libdl\.|libpthread\.|ld-)' needs)" ""
}

case_exports_only_the_pinned_symbols() {
    sed -n 's/^function \([a-z0-9_]*\).*/\1/p' "$here/abi.txt" | sort >pinned
    grep -v ^lathe_checkpoint_ pinned >lathe
    grep ^lathe_checkpoint_ pinned >lathe-files
    for name in lathe lathe-files; do
        nm -D --defined-only "$build/lib$name.so" | awk 'NF == 3 { print $3 }' | sort | diff -u $name -
        nm -g --defined-only "$build/lib$name.a" | awk 'NF == 3 { print $3 }' | sort | diff -u $name -
    done
}

case_keeps_the_pinned_layouts() {
    require python3
    [[ $(getconf LONG_BIT) == 64 ]] || skip "the layouts are pinned for 64-bit systems"
    python3 "$here/abi.py" "$root/include" | diff -u "$here/abi.txt" - ||
        die "The API may only grow. If these lines are additions, run 'make pin-abi'."
}

case_headers_stand_alone_without_padding() {
    flags=(-Wall -Wextra -Wpedantic -Wpadded -Werror -fsyntax-only -I "$root/include")
    cc -std=c11 "${flags[@]}" -x c "$root"/include/lathe/*.h
    c++ -std=c++11 "${flags[@]}" -x c++ "$root"/include/lathe/*.h
}

case_man_page() {
    require groff
    groff -man -ww -Tascii -P-cbou "$build/cli/lathe.1" >page 2>warnings
    same "$(cat warnings)" ""
    for command in $("$build/lathe" --help | sed -n '/^Commands/,/^$/s/^  \([a-z]\+\) .*/\1/p'); do
        for word in "lathe $command" $("$build/lathe" "$command" -h | grep -o -- ' --[a-z-]\+'); do
            grep -qF -- "$word" page || die "the man page lacks $word"
        done
    done
    grep -qF 'lathe matmul [OPTION]... A B -o C' page
}

completions() {
    COMP_WORDS=(lathe "$@") COMP_CWORD=$# COMPREPLY=()
    _lathe lathe "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
    echo "${COMPREPLY[*]}"
}

case_bash_completion() {
    # shellcheck source=/dev/null
    source "$build/cli/lathe.bash"
    same "$(completions ma)" matmul
    same "$(completions --device cuda dev)" devices
    same "$(completions help ma)" matmul
    same "$(completions matmul --b)" "--beta --bias --b-layout"
    same "$(completions matmul --dtype f)" "f16 f32"
    same "$(completions matmul --dtype = b)" bf16
    same "$(completions devices --device o)" opencl
    same "$(completions matmul -o '')" ""
    same "$(completions cache cl)" clear
    same "$(completions energy -- ls --he)" ""
}

# Runs setup.sh on a system that has a working compiler, no headers of Lathe's dependencies, and
# nothing else but what the test has put in bin/.
setup_on_bare_system() {
    for tool in env grep cmake objcopy; do ln -sf "$(command -v "$tool")" bin; done
    printf '#!/bin/sh\necho 0\n' >bin/id
    printf '#!/bin/sh\n[ -e %s/installed ] || grep -q stdio\n' "$work" >bin/cc
    chmod +x bin/id bin/cc
    CC=cc PATH=$work/bin "$root/scripts/setup.sh" build 2>&1
}

case_setup_installs_what_is_missing() {
    mkdir bin
    printf '#!/bin/sh\necho "$*" >%s/installed\n' "$work" >bin/apt-get
    chmod +x bin/apt-get
    missing="opencl-c-headers libxxhash-dev libjansson-dev"
    same "$(setup_on_bare_system)" "Installing missing packages: $missing"
    grep -q "install --no-install-recommends $missing\$" installed
    same "$(setup_on_bare_system)" ""
}

case_setup_lists_packages_on_other_systems() {
    mkdir bin
    setup_on_bare_system >said && die "setup succeeded without the headers"
    grep -q 'Install these.*: opencl-c-headers libxxhash-dev libjansson-dev$' said
}

case_summary_counts_cases_and_crashes() {
    cat >CTestTestfile.cmake <<'END'
set(run "[ RUN      ]")
add_test(mixed sh -c "echo '${run} a\n[       OK ] a\n${run} b\nskipped: no <GPU>\n[  SKIPPED ] b
${run} c\n[  FAILED  ] c\n[  SKIPPED ] b\n[  FAILED  ] c'; exit 1")
add_test(crashes sh -c "echo '${run} d'; exit 139")
add_test(leaks sh -c "echo '${run} e\n[       OK ] e'; exit 23")
add_test(script true)
add_test(never_built ./missing)
add_test(declines sh -c "echo 'skipped: no git'; exit 77")
set_tests_properties(declines PROPERTIES SKIP_RETURN_CODE 77)
END
    "$root/scripts/run-tests.sh" . >said 2>&1 && die "failing tests gave status 0"
    diff - <(tail -n 9 said) <<'END'
SKIPPED: no <GPU>
  mixed b
SKIPPED: no git
  declines
FAILED mixed c
FAILED crashes d
FAILED leaks
FAILED never_built
3 passed, 4 failed, 2 skipped
END
}

"case_$1"
