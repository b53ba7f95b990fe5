# Counts cmocka's cases in a JUnit report from CTest. A program without cases counts as one, and one
# that fails outside any case (a crash, a timeout, a sanitizer's report) adds a failure.

function attribute(name,    value) {
    value = $0
    sub(".* " name "=\"", "", value)
    sub(/".*/, "", value)
    return value
}

function skip(name) {
    if (!(reason in skips))
        reasons[++reason_count] = reason
    skips[reason] = skips[reason] "  " name "\n"
    skipped++
}

function fail(name) {
    failures = failures "FAILED " name "\n"
    failed++
    explained = 1
}

/<testcase / {
    program = attribute("name")
    status = attribute("status")
    cases = explained = chose_to_skip = 0
    running = reason = ""
}
/<skipped message="SKIP_/ { chose_to_skip = 1 }

{ ends = /<\/testcase>/; sub(/.*<system-out>/, ""); sub(/<\/system-out>.*/, "") }

/^skipped: / {
    reason = substr($0, length("skipped: ") + 1)
    gsub(/&lt;/, "<", reason); gsub(/&gt;/, ">", reason); gsub(/&quot;/, "\"", reason)
    gsub(/&amp;/, "\\&", reason)
}
/\[ RUN      \] / { running = $0; sub(/.*\[ RUN      \] /, "", running); cases++ }
running != "" && /\[       OK \] / { passed++; running = reason = "" }
running != "" && /\[  SKIPPED \] / { skip(program " " running); running = reason = "" }
running != "" && /\[  FAILED  \] / { fail(program " " running); running = reason = "" }

ends {
    if (chose_to_skip)
        skip(program)
    else if (status != "run" && (!explained || running != ""))
        fail(program (running == "" ? "" : " " running))
    else if (cases == 0)
        passed++
}

END {
    for (i = 1; i <= reason_count; i++)
        printf "SKIPPED: %s\n%s", (reasons[i] == "" ? "no reason given" : reasons[i]), skips[reasons[i]]
    printf "%s%d passed, %d failed, %d skipped\n", failures, passed, failed, skipped
    exit (failed > 0)
}
