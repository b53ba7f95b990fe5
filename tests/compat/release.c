#include "release.h"

const char *released_file(const char *name) {
    return beside_tests(format_text("release-1.0.0/%s", name));
}

json_t *released_report(const char *command) {
    return parse_report(get_file(released_file(format_text("reports/%s.json", command)), NULL));
}

json_t *parse_report(const char *json) {
    json_t *report = json_loads(json, JSON_REJECT_DUPLICATES, NULL);
    if (!report)
        fail_msg("this is not JSON: %s", json);
    return report;
}
