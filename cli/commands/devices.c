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

static const choice features[] = {{"fp64", LATHE_FEATURE_FP64},
                                  {"fp16", LATHE_FEATURE_FP16},
                                  {"images", LATHE_FEATURE_IMAGES},
                                  {"host-access", LATHE_FEATURE_HOST_ACCESS},
                                  {"growing-buffers", LATHE_FEATURE_GROWING_BUFFERS},
                                  {"tensor-maps", LATHE_FEATURE_TENSOR_MAPS},
                                  {0}};

/* Gives the length of the word at `*words`, and moves on to the next. */
static int take_word(const char **words) {
    const size_t length = strcspn(*words, " ");
    *words += length + ((*words)[length] == ' ');
    return (int)length;
}

static void print_abilities(const lathe_device_info *info) {
    enum { WIDTH = 100 };
    printf("%-9s features:", "");
    for (const choice *feature = features; feature->name; feature++)
        if (info->features & (uint32_t)feature->value)
            printf(" %s", feature->name);
    puts(info->features ? "" : " none");
    if (!*info->extensions)
        return;
    int column = printf("%-9s extensions:", "");
    for (const char *rest = info->extensions, *word; *(word = rest);) {
        const int length = take_word(&rest);
        if (column + 1 + length > WIDTH)
            column = printf("\n%-11s", "") - 1;
        column += printf(" %.*s", length, word);
    }
    puts("");
}

/* Other reports describe a device without these. */
static json_t *json_with_abilities(const lathe_device_info *info) {
    json_t *device = json_device(info), *names = json_array(), *extensions = json_array();
    int failed = 0;
    for (const choice *feature = features; feature->name; feature++)
        if (info->features & (uint32_t)feature->value)
            failed |= json_array_append_new(names, json_string(feature->name));
    for (const char *rest = info->extensions, *word; *(word = rest);)
        failed |= json_array_append_new(extensions, json_stringn(word, (size_t)take_word(&rest)));
    failed |=
        json_object_set_new(device, "subgroup_size",
                            info->subgroup_size ? json_integer(info->subgroup_size) : json_null());
    failed |= json_object_set_new(device, "features", names);
    failed |= json_object_set_new(device, "extensions", extensions);
    if (failed)
        json_decref(device);
    return failed ? NULL : device;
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
    if (info->subgroup_size)
        printf(", subgroups of %u", info->subgroup_size);
    printf(", %s-endian\n", info->big_endian ? "big" : "little");
    printf("%-9s %s%s%s\n", "", info->platform, *info->driver ? ", driver " : "", info->driver);
    if (*info->pci_address)
        printf("%-9s PCI %s\n", "", info->pci_address);
    if (*info->uuid)
        printf("%-9s UUID %s\n", "", info->uuid);
    print_abilities(info);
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
        if (json_array_append_new(json_object_get(report, "devices"), json_with_abilities(&info)) !=
            0)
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
