/* Odd hardware and broken installations. */
#include "cuda_types.h"
#include "reliability/child.h"
#include "reliability/fake/machine.h"
#include "support/process.h"

static lathe_device_info describe(const char *selector) {
    lathe_device *device;
    lathe_device_info info = {.struct_size = sizeof info};
    assert_ok(lathe_device_open(selector, &device));
    assert_ok(lathe_device_get_info(device, &info));
    lathe_device_release(device);
    return info;
}

#define assert_selects(text, wanted) assert_string_equal(describe(text).selector, wanted)

static void assert_ambiguous(const char *selector, const char *one, const char *other) {
    lathe_device *device;
    assert_fails(lathe_device_open(selector, &device), LATHE_ERROR_INVALID, one);
    assert_contains(lathe_last_error(), other);
}

static size_t count_cards(void) {
    size_t count;
    assert_ok(lathe_device_count(LATHE_DEVICE_FILTER(.flags = LATHE_FILTER_ONE_PER_CARD), &count));
    return count;
}

static void one_card_on_both_backends(void) {
    const fake_machine machine = fake_workstation();
    fake_install(&machine);
    const lathe_device_info cuda = describe("cuda:0"), opencl = describe("opencl:0");
    assert_true(lathe_device_id_same_card(&cuda.id, &opencl.id));
    assert_false(lathe_device_id_equal(&cuda.id, &opencl.id));
    assert_int_equal(count_cards(), 1);
    assert_string_equal(opencl.pci_address, "0000:3b:00.0");
    assert_int_equal(opencl.compute_capability, 90);
    assert_in_range(opencl.cache_bytes, 50 << 20, 64 << 20); /* not the L1 that its driver gives */
    assert_selects(NULL, "cuda:0");
    assert_selects("00000000:3B:00.0", "cuda:0");
    assert_selects(opencl.uuid, "cuda:0");
    assert_selects("opencl:3b:00.0", "opencl:0");
}

static void drivers_that_misreport_their_cache(void) {
    fake_install(&(fake_machine){
        .has_opencl_loader = true,
        .opencl = {{.name = "gfx942:sramecc+:xnack-"},
                   {.name = "gfx90a:sramecc+:xnack-"},
                   {.name = "AMD Radeon RX 7900 XTX (radeonsi, navi31)", .hides_cache = true},
                   {.name = "Mesa Intel(R) Arc(tm) A770", .vendor = 0x8086, .hides_cache = true},
                   {.name = "AMD EPYC", .cpu = true}}});
    assert_int_equal(describe("opencl:0").cache_bytes, 256 << 20);
    assert_int_equal(describe("opencl:1").cache_bytes, 8 << 20);
    assert_int_equal(describe("opencl:2").cache_bytes, 96 << 20);
    assert_int_equal(describe("opencl:3").cache_bytes, 128 << 20);
    assert_int_equal(describe("opencl:4").cache_bytes, 1 << 16);
}

static void one_bus_number_in_two_domains(void) {
    const fake_card first = {"A", 0, 0x3b, .uuid = 1, .capability = 90, FAKE_PCI_NVIDIA};
    const fake_card second = {"B", 0x10001, 0x3b, .uuid = 2, .capability = 90, FAKE_PCI_NVIDIA};
    fake_install(&(fake_machine){.cuda_version = 13000,
                                 .cuda = {first, second},
                                 .has_opencl_loader = true,
                                 .opencl = {second, first}});
    assert_int_equal(count_cards(), 2);
    assert_ambiguous("bus:59", "0000:3b:00.0", "10001:3b:00.0");
    assert_ambiguous("3b:00.0", "cuda:0", "cuda:1");
    assert_selects("10001:3b:00.0", "cuda:1");
    assert_selects("opencl:10001:3b:00.0", "opencl:0");
}

static void mig_slices_share_an_address(void) {
    fake_install(&(fake_machine){.cuda_version = 13000,
                                 .cuda = {{"MIG 3g", .bus = 7, .uuid = 1, .capability = 90},
                                          {"MIG 1g", .bus = 7, .uuid = 2, .capability = 90}}});
    assert_int_equal(count_cards(), 2);
    assert_ambiguous("0000:07:00.0", "MIG 3g", "MIG 1g");
    assert_selects("MIG-02020202-0202-0202-0202-020202020202", "cuda:1");
}

static void amd_gives_no_domain_and_a_cpu_no_address(void) {
    fake_install(&(fake_machine){
        .has_opencl_loader = true,
        .opencl = {{"  Padded CPU  ", .cpu = true},
                   {"gfx90a", .bus = 0xc3, .device = 1, .pci_query = FAKE_PCI_AMD}}});
    const lathe_device_info cpu = describe("opencl:0"), gpu = describe(NULL);
    assert_string_equal(cpu.name, "Padded CPU");
    assert_string_equal(cpu.pci_address, "");
    assert_string_equal(gpu.pci_address, "c3:01.0"); /* a bus past 127, in a signed byte */
    assert_int_equal(gpu.vendor, LATHE_VENDOR_AMD);
    assert_selects("0002:c3:01.0", "opencl:1");

    lathe_device *device;
    uint64_t bytes;
    assert_ok(lathe_device_open("opencl:1", &device));
    assert_ok(lathe_device_free_memory(device, &bytes));
    assert_int_equal(bytes, FAKE_MEMORY_BYTES);
    lathe_device_release(device);
}

static void a_device_before_opencl_1_2_is_left_out(void) {
    fake_install(
        &(fake_machine){.has_opencl_loader = true,
                        .opencl = {{"Old", .version = "OpenCL 1.1 Mesa"}, {.name = "New"}}});
    assert_int_equal(count_cards(), 1);
    assert_string_equal(describe(NULL).name, "New");
}

static void nothing_is_installed(void) {
    fake_install(&(fake_machine){0});
    assert_int_equal(count_cards(), 0);
    lathe_device *device;
    assert_fails(lathe_device_open(NULL, &device), LATHE_ERROR_NOT_FOUND,
                 "install NVIDIA's driver");
    assert_contains(lathe_last_error(), "install ocl-icd-libopencl1");
}

static void expect_only_opencl(int version, CUresult init, lathe_status status,
                               const char *reason) {
    fake_machine machine = fake_workstation();
    machine.cuda_version = version;
    machine.cuda_init_result = (int)init;
    fake_install(&machine);
    assert_fails(lathe_backend_check(LATHE_BACKEND_CUDA), status, reason);
    assert_selects(NULL, "opencl:0");
}

static void libcuda_is_the_stub(void) {
    expect_only_opencl(13000, CUDA_ERROR_STUB_LIBRARY, LATHE_ERROR_NOT_FOUND, "LD_LIBRARY_PATH");
}

static void the_driver_has_no_gpu(void) {
    expect_only_opencl(13000, CUDA_ERROR_NO_DEVICE, LATHE_ERROR_NOT_FOUND, "CUDA_VISIBLE_DEVICES");
}

static void the_driver_was_upgraded_without_a_reboot(void) {
    expect_only_opencl(13000, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, LATHE_ERROR_DRIVER, "reboot");
}

static void the_driver_is_too_old(void) {
    expect_only_opencl(11080, CUDA_SUCCESS, LATHE_ERROR_UNSUPPORTED, "CUDA 11.8: install");
}

static void the_opencl_loader_has_no_vendor(void) {
    fake_machine machine = fake_workstation();
    machine.opencl[0].name = NULL;
    fake_install(&machine);
    assert_fails(lathe_backend_check(LATHE_BACKEND_OPENCL), LATHE_ERROR_NOT_FOUND,
                 "pocl-opencl-icd");
    assert_selects(NULL, "cuda:0");
}

static void expect_no_compiler(int cuda_version, int nvrtc_major) {
    fake_machine machine = fake_workstation();
    machine.cuda_version = cuda_version;
    machine.nvrtc_major = nvrtc_major;
    machine.has_cublaslt = false;
    fake_install(&machine);
    lathe_device *device;
    lathe_program *program;
    lathe_kernel *kernel;
    assert_ok(lathe_device_open("cuda", &device));
    assert_fails(lathe_device_check_compiler(device), LATHE_ERROR_UNSUPPORTED, "LATHE_NVRTC");
    assert_fails(lathe_device_check_matmul(device), LATHE_ERROR_UNSUPPORTED, "");
    assert_fails(
        lathe_program_build(device, LATHE_PROGRAM_DESC(.source = "int x;"), &program, NULL),
        LATHE_ERROR_UNSUPPORTED, "nvrtc");

    const char ptx[] = ".version 8.0\n.target sm_75\n.address_size 64\n.entry idle() { ret; }\n";
    assert_ok(lathe_program_build(device, LATHE_PROGRAM_DESC(.source = ptx), &program, NULL));
    assert_ok(lathe_program_kernel(program, "idle", &kernel));
    lathe_program_release(program);
    lathe_device_release(device);
}

static void ptx_loads_without_nvrtc(void) {
    expect_no_compiler(13000, 0);
}

static void nvrtc_is_newer_than_the_driver(void) {
    expect_no_compiler(12000, 13);
}

/* The fake backs a buffer only at its first use, and aborts if memory runs out there. */
static void a_lazy_allocator_fails_at_allocation(void) {
    const fake_machine machine = fake_workstation();
    fake_install(&machine);
    lathe_device *devices[2];
    lathe_stream *streams[2];
    for (size_t i = 0; i < 2; i++) {
        assert_ok(lathe_device_open("opencl", &devices[i]));
        assert_ok(lathe_stream_create(devices[i], NULL, &streams[i]));
    }
    const lathe_buffer_desc *quarter = LATHE_BUFFER_DESC(.size = FAKE_MEMORY_BYTES / 4);
    lathe_buffer *buffers[4], *extra;
    for (size_t i = 0; i < 4; i++)
        assert_ok(lathe_buffer_create(streams[0], quarter, &buffers[i]));
    assert_fails(lathe_buffer_create(streams[1], quarter, &extra), LATHE_ERROR_OUT_OF_MEMORY,
                 "CL_MEM_OBJECT_ALLOCATION_FAILURE");

    for (size_t i = 0; i < 4; i++)
        lathe_buffer_release(buffers[i]);
    assert_ok(lathe_pool_trim(lathe_device_pool(devices[0]), 0));
    assert_ok(lathe_buffer_create(streams[1], quarter, &extra));
    lathe_buffer_release(extra);
    for (size_t i = 0; i < 2; i++) {
        lathe_stream_release(streams[i]);
        lathe_device_release(devices[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHILD_TEST(one_card_on_both_backends),
        CHILD_TEST(drivers_that_misreport_their_cache),
        CHILD_TEST(one_bus_number_in_two_domains),
        CHILD_TEST(mig_slices_share_an_address),
        CHILD_TEST(amd_gives_no_domain_and_a_cpu_no_address),
        CHILD_TEST(a_device_before_opencl_1_2_is_left_out),
        CHILD_TEST(nothing_is_installed),
        CHILD_TEST(libcuda_is_the_stub),
        CHILD_TEST(the_driver_has_no_gpu),
        CHILD_TEST(the_driver_was_upgraded_without_a_reboot),
        CHILD_TEST(the_driver_is_too_old),
        CHILD_TEST(the_opencl_loader_has_no_vendor),
        CHILD_TEST(ptx_loads_without_nvrtc),
        CHILD_TEST(nvrtc_is_newer_than_the_driver),
        CHILD_TEST(a_lazy_allocator_fails_at_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
