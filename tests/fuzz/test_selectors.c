#include "core/device/selector.h"
#include "fuzzer.h"

#include <string.h>

/* Two cards that share a bus number in different domains; OpenCL shows the first again. */
static lathe_device_info card(lathe_backend backend, uint32_t index, uint32_t domain) {
    return (lathe_device_info){
        .selector = "",
        .name = "",
        .pci_address = "",
        .uuid = "",
        .id = {.backend = backend,
               .index = index,
               .known = LATHE_ID_HAS_UUID | LATHE_ID_HAS_PCI | LATHE_ID_HAS_PCI_DOMAIN,
               .pci_domain = domain,
               .pci_bus = 0x3b,
               .uuid = {(uint8_t)domain}},
    };
}

static bool choose(const char *input, size_t size, void *context) {
    (void)size, (void)context;
    selector parsed;
    if (selector_parse(input, &parsed) != LATHE_OK) {
        assert_contains(lathe_last_error(), "not a device selector");
        return false;
    }
    assert_int_equal(strcspn(input, " \n\"%\\"), strlen(input));
    const lathe_device_info cards[] = {card(LATHE_BACKEND_CUDA, 0, 0),
                                       card(LATHE_BACKEND_CUDA, 1, 1),
                                       card(LATHE_BACKEND_OPENCL, 0, 0)};
    size_t index = SIZE_MAX;
    if (selector_choose(&parsed, (const lathe_device_info *[]){cards, cards + 1, cards + 2}, 3,
                        &index) == LATHE_OK) {
        assert_in_range(index, 0, 2);
        assert_int_equal(index == 2, strncasecmp(input, "opencl", 6) == 0);
    }
    return true;
}

static void selectors(void **state) {
    (void)state;
    static const fuzz_sample samples[] = {
        TEXT_SAMPLE("cuda:1"),
        TEXT_SAMPLE("opencl"),
        TEXT_SAMPLE("opencl:0000:3b:00.0"),
        TEXT_SAMPLE("3B:00.0"),
        TEXT_SAMPLE("bus:0x3b"),
        TEXT_SAMPLE("GPU-01000000-0000-0000-0000-000000000000"),
        {0},
    };
    static const char *const words[] = {":", ".", "-", "0x", "ff", "MIG-", "cuda", "OpenCL:", NULL};
    fuzz(&(fuzz_target){choose, NULL, samples, words, 100000});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(selectors)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
