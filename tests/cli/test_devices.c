#include "support/harness.h"
#include "support/process.h"

#include <jansson.h>
#include <string.h>

static json_t *report_of(process_result result) {
    assert_exit(result, 0);
    json_t *report = json_loads(result.out, 0, NULL);
    assert_non_null(report);
    return report;
}

static const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static void lists_what_the_library_sees(void **state) {
    const lathe_device_info *info = &((fixture *)*state)->info;
    json_t *report =
        report_of(RUN_LATHE("devices", "--json", "--backend", lathe_backend_name(info->backend)));
    const json_t *device = json_array_get(json_object_get(report, "devices"), info->id.index);
    assert_string_equal(text_at(device, "selector"), info->selector);
    assert_string_equal(text_at(device, "name"), info->name);
    assert_string_equal(text_at(device, "vendor"), lathe_vendor_name(info->vendor));
    assert_string_equal(text_at(device, "kind"), lathe_device_kind_name(info->kind));
    assert_string_equal(text_at(device, "uuid"), info->uuid);
    assert_string_equal(text_at(device, "pci_address"), info->pci_address);
    assert_int_equal(json_integer_value(json_object_get(device, "compute_units")),
                     info->compute_units);
    assert_int_equal(json_integer_value(json_object_get(device, "subgroup_size")),
                     info->subgroup_size);
    assert_int_equal(json_array_size(json_object_get(device, "features")),
                     __builtin_popcount(info->features));
    const json_t *extensions = json_object_get(device, "extensions");
    const char *joined = "";
    for (size_t i = 0; i < json_array_size(extensions); i++)
        joined = format_text("%s%s%s", joined, i ? " " : "",
                             json_string_value(json_array_get(extensions, i)));
    assert_string_equal(joined, info->extensions);
    assert_int_equal(json_array_size(json_object_get(report, "backends")), 1);
    json_decref(report);

    const process_result others =
        RUN_LATHE("devices", "--kind", info->kind == LATHE_KIND_GPU ? "cpu" : "gpu");
    assert_exit(others, 0);
    assert_null(strstr(others.out, format_text("%-9s %s", info->selector, info->name)));
}

static void the_option_overrides_the_variable(void **state) {
    const lathe_device_info *info = &((fixture *)*state)->info;
    const char *marked = format_text("%s (chosen)", info->name);
    const char *right[] = {format_text("LATHE_DEVICE=%s", info->selector), NULL};
    assert_contains(RUN_LATHE_WITH(&(process_options){.environment = right}, "devices").out,
                    marked);

    const process_options wrong = {.environment = (const char *[]){"LATHE_DEVICE=opencl:99", NULL}};
    assert_contains(RUN_LATHE_WITH(&wrong, "--device", info->selector, "devices").out, marked);
    const process_result refused = RUN_LATHE_WITH(&wrong, "devices");
    assert_exit(refused, 1);
    assert_contains(refused.err, "opencl:99");
    assert_contains(refused.out, info->name);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_what_the_library_sees),
        cmocka_unit_test(the_option_overrides_the_variable),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
