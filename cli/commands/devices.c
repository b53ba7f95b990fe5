/* `lathe devices` */
#include "support/cli.h"

#include <string.h>

typedef struct settings {
    lathe_backend backend;
    lathe_vendor vendor;
    lathe_device_kind kind;
    bool one_per_card, json;
} settings;

static const choice backends[] = {
    {"cuda", LATHE_BACKEND_CUDA}, {"opencl", LATHE_BACKEND_OPENCL}, {0}};
static const choice vendors[] = {{"nvidia", LATHE_VENDOR_NVIDIA},
                                 {"amd", LATHE_VENDOR_AMD},
                                 {"intel", LATHE_VENDOR_INTEL},
                                 {"other", LATHE_VENDOR_OTHER},
                                 {0}};
static const choice kinds[] = {
    {"gpu", LATHE_KIND_GPU}, {"cpu", LATHE_KIND_CPU}, {"other", LATHE_KIND_OTHER}, {0}};

typedef struct listing {
    lathe_device_filter filter;
    size_t count;
    const char *chosen; /* the selector of the device that the user named, if any */
} listing;

static bool is_chosen(const listing *list, const lathe_device_info *info) {
    return list->chosen && strcmp(list->chosen, info->selector) == 0;
}

static bool is_wanted(const listing *list, const choice *backend) {
    return !list->filter.backend || list->filter.backend == (lathe_backend)backend->value;
}

static void print_device(const lathe_device_info *info, bool chosen) {
    char memory[BYTES_TEXT];
    printf("%-9s %s%s\n", info->selector, info->name, chosen ? " (chosen)" : "");
    printf("%-9s %s, vendor %s, %s, %u compute units", "", lathe_device_kind_name(info->kind),
           lathe_vendor_name(info->vendor), bytes_text(info->memory_bytes, memory),
           info->compute_units);
    if (info->compute_capability)
        printf(", compute capability %u.%u", info->compute_capability / 10,
               info->compute_capability % 10);
    printf(", %s-endian\n", info->big_endian ? "big" : "little");
    printf("%-9s %s%s%s\n", "", info->platform, *info->driver ? ", driver " : "", info->driver);
    if (*info->pci_address)
        printf("%-9s PCI %s\n", "", info->pci_address);
    if (*info->uuid)
        printf("%-9s UUID %s\n", "", info->uuid);
}

static int print_text(const listing *list) {
    for (size_t i = 0; i < list->count; i++) {
        lathe_device_info info = {.struct_size = sizeof info};
        CHECK_LATHE(lathe_device_describe(&list->filter, i, &info));
        print_device(&info, is_chosen(list, &info));
    }
    if (list->count == 0)
        puts("No device found.");
    for (const choice *backend = backends; backend->name; backend++)
        if (is_wanted(list, backend) &&
            lathe_backend_check((lathe_backend)backend->value) != LATHE_OK)
            printf("\n%s is unavailable: %s\n", backend->name, lathe_last_error());
    return EXIT_OK;
}

static int fill_report(const listing *list, json_t *report) {
    for (size_t i = 0; i < list->count; i++) {
        lathe_device_info info = {.struct_size = sizeof info};
        CHECK_LATHE(lathe_device_describe(&list->filter, i, &info));
        if (json_array_append_new(json_object_get(report, "devices"), json_device(&info)) != 0)
            return fail_no_memory();
    }
    for (const choice *backend = backends; backend->name; backend++) {
        if (!is_wanted(list, backend))
            continue;
        const bool available = lathe_backend_check((lathe_backend)backend->value) == LATHE_OK;
        json_t *entry = json_pack("{s:s, s:b, s:o}", "name", backend->name, "available", available,
                                  "reason", json_text(available ? NULL : lathe_last_error()));
        if (json_array_append_new(json_object_get(report, "backends"), entry) != 0)
            return fail_no_memory();
    }
    return EXIT_OK;
}

static int print_report(const listing *list) {
    json_t *report = json_pack("{s:i, s:[], s:[], s:s?}", "schema", 1, "devices", "backends",
                               "chosen", list->chosen);
    const int status = fill_report(list, report);
    if (status == EXIT_OK)
        return print_json(stdout, report);
    json_decref(report);
    return status;
}

static int run(const void *given, text_list operands) {
    (void)operands;
    const settings *wanted = given;
    listing list = {
        .filter =
            *LATHE_DEVICE_FILTER(.backend = wanted->backend, .vendor = wanted->vendor,
                                 .kind = wanted->kind,
                                 .flags = wanted->one_per_card ? LATHE_FILTER_ONE_PER_CARD : 0)};
    CHECK_LATHE(lathe_device_count(&list.filter, &list.count));

    /* A wrong choice fails, but the list is what its owner needs next. */
    device_context context = {0};
    const int choice_status = chosen_selector() ? open_device(NEED_NOTHING, &context) : EXIT_OK;
    list.chosen = context.info.selector;
    close_device(&context);
    CHECK(wanted->json ? print_report(&list) : print_text(&list));
    return choice_status;
}

static const option options[] = {
    {"backend", 0, NULL, "only this backend's", CHOICE_OPTION(settings, backend, backends)},
    {"vendor", 0, NULL, "only this vendor's", CHOICE_OPTION(settings, vendor, vendors)},
    {"kind", 0, NULL, "only this kind", CHOICE_OPTION(settings, kind, kinds)},
    {"one-per-card", 0, NULL, "list a card that both backends show only once, through CUDA",
     FLAG_OPTION(settings, one_per_card)},
    {"json", 0, NULL, "print JSON", FLAG_OPTION(settings, json)},
    {0},
};

const command devices_command = {
    .name = "devices",
    .summary = "list the devices, and say why a backend has none",
    .description = "The name at the left, the PCI address and the UUID all work with --device and "
                   "LATHE_DEVICE. The device that those choose is marked.",
    .options = options,
    COMMAND_SETTINGS(settings, 0),
    .examples = "lathe devices\n"
                "lathe devices --kind gpu --one-per-card --json\n",
    .run = run,
};
