#!/bin/sh
# Usage: run-tests.sh BUILD [CTEST_OPTION]...
# Runs CTest, then counts the cases inside its test programs and gives each skip's reason.
set -u
build=$(cd "$1" && pwd) || exit
shift
report=$build/test-report.xml
rm -f "$report"
ctest --test-dir "$build" --output-on-failure --no-tests=error --timeout 900 \
    --output-junit "$report" --test-output-size-passed 50000000 \
    --test-output-size-failed 50000000 "$@"
status=$?
awk -f "$(dirname "$0")/count-cases.awk" "$report" && exit $status
