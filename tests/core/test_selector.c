/* Selectors, filters and identities, on an invented machine. */
#include "base/error.h"
#include "base/util.h"
#include "core/device/selector.h"
#include "helpers.h"

enum {
    PCI = LATHE_ID_HAS_PCI,
    ADDRESS = PCI | LATHE_ID_HAS_PCI_DOMAIN,
    ALL = ADDRESS | LATHE_ID_HAS_UUID,
};

#define DEVICE(api, prefix, index, maker, type, known, domain, bus, uuid_byte)                     \
    {                                                                                              \
        .selector = prefix ":" #index, .name = #maker, .pci_address = "", .uuid = "",              \
        .id = {LATHE_BACKEND_##api, index, known, domain, bus, 0, 0, {uuid_byte, [15] = 0x01}},    \
        .backend = LATHE_BACKEND_##api, .vendor = LATHE_VENDOR_##maker, .kind = LATHE_KIND_##type  \
    }

static const lathe_device_info machine[] = {
    DEVICE(CUDA, "cuda", 0, NVIDIA, GPU, ALL, 0, 0x3b, 0xa0),
    /* One bus number in two domains. */
    DEVICE(CUDA, "cuda", 1, NVIDIA, GPU, ALL, 1, 0x5e, 0xa1),
    DEVICE(CUDA, "cuda", 2, NVIDIA, GPU, ALL, 2, 0x5e, 0xa2),
    /* Two MIG slices. */
    DEVICE(CUDA, "cuda", 3, NVIDIA, GPU, ALL, 0, 0x86, 0xa3),
    DEVICE(CUDA, "cuda", 4, NVIDIA, GPU, ALL, 0, 0x86, 0xa4),
    DEVICE(OPENCL, "opencl", 0, OTHER, CPU, 0, 0, 0, 0),
    DEVICE(OPENCL, "opencl", 1, INTEL, GPU, ADDRESS, 0, 0x02, 0),
    /* The card of cuda:0, and that of cuda:1 through a driver that has no UUID. */
    DEVICE(OPENCL, "opencl", 2, NVIDIA, GPU, ALL, 0, 0x3b, 0xa0),
    DEVICE(OPENCL, "opencl", 3, NVIDIA, GPU, ADDRESS, 1, 0x5e, 0),
    /* A card with no domain, and two partitions of another. */
    DEVICE(OPENCL, "opencl", 4, AMD, GPU, PCI, 0, 0xaf, 0),
    DEVICE(OPENCL, "opencl", 5, AMD, GPU, PCI, 0, 0xc1, 0),
    DEVICE(OPENCL, "opencl", 6, AMD, GPU, PCI, 0, 0xc1, 0),
};

enum { FIRST_OPENCL = 5, DEVICE_COUNT = COUNT_OF(machine) };

static void list_machine(const lathe_device_info **list) {
    for (size_t i = 0; i < DEVICE_COUNT; i++)
        list[i] = &machine[i];
}

static const char *chosen;

static lathe_status choose_among(const char *text, size_t first, size_t count) {
    const lathe_device_info *list[DEVICE_COUNT];
    list_machine(list);
    selector wanted;
    size_t index;
    TRY(selector_parse(text, &wanted));
    TRY(selector_choose(&wanted, list + first, count, &index));
    assert_in_range(index, 0, count - 1);
    chosen = list[first + index]->selector;
    return LATHE_OK;
}

static lathe_status choose(const char *text) {
    return choose_among(text, 0, DEVICE_COUNT);
}

static void every_form_finds_its_device(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "cuda:0"},
        {"cuda", "cuda:0"},
        {"opencl", "opencl:2"},
        {"cuda:4", "cuda:4"},
        {"OpenCL:0", "opencl:0"},
        {"0000:3b:00.0", "cuda:0"},
        {"00000000:3B:00.0", "cuda:0"},
        {"3b:00.0", "cuda:0"},
        {"opencl:3b:00.0", "opencl:2"},
        {"0001:5e:00.0", "cuda:1"},
        {"0002:5e:00.0", "cuda:2"},
        {"0000:af:00.0", "opencl:4"},
        {"bus:59", "cuda:0"},
        {"59", "cuda:0"},
        {"0x3b", "cuda:0"},
        {"bus:2", "opencl:1"},
        {"opencl:bus:0x3b", "opencl:2"},
        {"GPU-a0000000-0000-0000-0000-000000000001", "cuda:0"},
        {"opencl:A0000000000000000000000000000001", "opencl:2"},
        {"MIG-a4000000-0000-0000-0000-000000000001", "cuda:4"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(choose(cases[i][0]));
        assert_string_equal(chosen, cases[i][1]);
    }
}

static void any_gpu_comes_before_a_cpu(void **state) {
    (void)state;
    assert_ok(choose_among("", FIRST_OPENCL, 2));
    assert_string_equal(chosen, "opencl:1");
    assert_ok(choose_among("", FIRST_OPENCL, 1));
    assert_string_equal(chosen, "opencl:0");
}

static void a_selector_that_fits_two_cards_lists_them(void **state) {
    (void)state;
    static const char *const cases[][3] = {{"bus:0x5e", "cuda:1", "cuda:2"},
                                           {"5e:00.0", "cuda:1", "cuda:2"},
                                           {"0000:86:00.0", "cuda:3", "cuda:4"},
                                           {"c1:00.0", "opencl:5", "opencl:6"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_fails(choose(cases[i][0]), LATHE_ERROR_INVALID, "more than one card");
        assert_contains(lathe_last_error(), cases[i][1]);
        assert_contains(lathe_last_error(), cases[i][2]);
        assert_null(strstr(lathe_last_error(), "cuda:0"));
    }
}

static void a_miss_lists_what_there_is(void **state) {
    (void)state;
    static const char *const misses[] = {"cuda:5",       "bus:0",
                                         "0003:5e:00.0", "3b:00.1",
                                         "cuda:af:00.0", "00000000000000000000000000000001"};
    for (size_t i = 0; i < COUNT_OF(misses); i++) {
        assert_fails(choose(misses[i]), LATHE_ERROR_NOT_FOUND, misses[i]);
        assert_contains(lathe_last_error(), "opencl:6  AMD");
    }
    assert_fails(choose_among("", 0, 0), LATHE_ERROR_NOT_FOUND, "no device was found");
}

static void malformed_selectors_are_refused(void **state) {
    (void)state;
    static const char *const bad[] = {"gpu",
                                      "cuda:",
                                      "cuda0",
                                      "cuda:-1",
                                      "cuda:1x",
                                      "cuda:4294967296",
                                      "cuda:opencl:0",
                                      " cuda",
                                      "bus:",
                                      "bus:256",
                                      "0x",
                                      "3b:00",
                                      "3b:20.0",
                                      "3b:00.8",
                                      "0:0:3b:00.0",
                                      "GPU-a0",
                                      "GPU-a00000000000000000000000000000011",
                                      "%s%n"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_fails(choose(bad[i]), LATHE_ERROR_INVALID, "is not a device selector");
        assert_contains(lathe_last_error(), bad[i]);
    }
}

static void random_selectors_choose_or_explain(void **state) {
    (void)state;
    static const char *const pieces[] = {
        "cuda", "opencl", ":",  ":",    ".", "bus:",     "0x",          "0",   "00",
        "1",    "3b",     "5e", "GPU-", "-", "a0000000", "99999999999", "\xff"};
    uint64_t seed = 7;
    size_t found = 0;
    for (int round = 0; round < 20000; round++) {
        char text[128], *end = text;
        for (uint64_t left = 1 + random_below(&seed, 7); left; left--)
            end = stpcpy(end, pieces[random_below(&seed, COUNT_OF(pieces))]);
        if (choose(text) != LATHE_OK) {
            assert_contains(lathe_last_error(), text);
            continue;
        }
        found++;
        if (!strncmp(text, "opencl", 6))
            assert_contains(chosen, "opencl:");
    }
    assert_true(found > 100);
}

static size_t count_passing(const lathe_device_filter *filter, const char **last) {
    const lathe_device_info *list[DEVICE_COUNT];
    list_machine(list);
    const size_t count = filter_devices(filter, list, DEVICE_COUNT);
    *last = count ? list[count - 1]->selector : "";
    return count;
}

static void filters_combine(void **state) {
    (void)state;
    const char *last;
    const uint32_t once = LATHE_FILTER_ONE_PER_CARD;
    assert_int_equal(count_passing(LATHE_DEVICE_FILTER(), &last), 12);
    assert_int_equal(count_passing(LATHE_DEVICE_FILTER(.flags = once), &last), 10);
    assert_int_equal(count_passing(LATHE_DEVICE_FILTER(.kind = LATHE_KIND_CPU), &last), 1);
    assert_string_equal(last, "opencl:0");
    assert_int_equal(count_passing(LATHE_DEVICE_FILTER(.vendor = LATHE_VENDOR_NVIDIA), &last), 7);
    assert_int_equal(
        count_passing(LATHE_DEVICE_FILTER(.vendor = LATHE_VENDOR_NVIDIA, .flags = once), &last), 5);
    assert_string_equal(last, "cuda:4");
    assert_int_equal(
        count_passing(LATHE_DEVICE_FILTER(.backend = LATHE_BACKEND_OPENCL, .flags = once), &last),
        7);
}

static void identities_compare_and_hash(void **state) {
    (void)state;
    for (size_t i = 0; i < DEVICE_COUNT; i++) {
        for (size_t j = 0; j < DEVICE_COUNT; j++) {
            const lathe_device_id *a = &machine[i].id, *b = &machine[j].id;
            const bool twins = MIN(i, j) <= 1 && MAX(i, j) == MIN(i, j) + 7;
            assert_int_equal(lathe_device_id_equal(a, b), i == j);
            assert_int_equal(lathe_device_id_hash(a) == lathe_device_id_hash(b), i == j);
            assert_int_equal(lathe_device_id_same_card(a, b), i == j || twins);
        }
    }
    lathe_device_id stray = machine[FIRST_OPENCL].id;
    stray.pci_bus = stray.pci_domain = stray.uuid[3] = 9;
    assert_true(lathe_device_id_equal(&stray, &machine[FIRST_OPENCL].id));
    assert_int_equal(lathe_device_id_hash(&stray), lathe_device_id_hash(&machine[FIRST_OPENCL].id));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_finds_its_device),
        cmocka_unit_test(any_gpu_comes_before_a_cpu),
        cmocka_unit_test(a_selector_that_fits_two_cards_lists_them),
        cmocka_unit_test(a_miss_lists_what_there_is),
        cmocka_unit_test(malformed_selectors_are_refused),
        cmocka_unit_test(random_selectors_choose_or_explain),
        cmocka_unit_test(filters_combine),
        cmocka_unit_test(identities_compare_and_hash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
