#include "helpers.h"

static void expect_opens(const char *selector, const lathe_device_info *wanted, bool same_entry) {
    lathe_device *device;
    lathe_device_info info = {.struct_size = sizeof info};
    assert_ok(lathe_device_open(selector, &device));
    assert_ok(lathe_device_get_info(device, &info));
    lathe_device_release(device);
    assert_true(lathe_device_id_same_card(&info.id, &wanted->id));
    if (same_entry)
        assert_string_equal(info.selector, wanted->selector);
    else if (info.backend != wanted->backend)
        assert_int_equal(info.backend, LATHE_BACKEND_CUDA);
}

static void it_is_described_and_listed(void **state) {
    const lathe_device_info *info = &((fixture *)*state)->info;
    assert_string_equal(info->selector,
                        format_text("%s:%u", lathe_backend_name(info->backend), info->id.index));
    assert_true(*info->name && *info->platform && *info->driver);
    assert_true(info->compute_units && info->max_block_size && info->buffer_alignment);
    assert_in_range(info->max_buffer_bytes, 1, info->memory_bytes);
    assert_int_equal(!*info->uuid, !(info->id.known & LATHE_ID_HAS_UUID));
    assert_int_equal(!*info->pci_address, !(info->id.known & LATHE_ID_HAS_PCI));
    assert_ok(lathe_backend_check(info->backend));

    const lathe_device_filter *like =
        LATHE_DEVICE_FILTER(.vendor = info->vendor, .kind = info->kind);
    lathe_device_info listed = {.struct_size = sizeof listed};
    size_t count, found = 0;
    assert_ok(lathe_device_count(like, &count));
    for (size_t i = 0; i < count; i++) {
        assert_ok(lathe_device_describe(like, i, &listed));
        assert_int_equal(listed.vendor, info->vendor);
        found += lathe_device_id_equal(&listed.id, &info->id);
    }
    assert_int_equal(found, 1);
    assert_fails(lathe_device_describe(like, count, &listed), LATHE_ERROR_NOT_FOUND, "is past the");
    assert_fails(lathe_device_count(LATHE_DEVICE_FILTER(.flags = 8), &count), LATHE_ERROR_INVALID,
                 "unknown");
}

static void it_opens_by_each_of_its_names(void **state) {
    const lathe_device_info *info = &((fixture *)*state)->info;
    const char *backend = lathe_backend_name(info->backend);
    expect_opens(info->selector, info, true);
    if (*info->uuid) {
        expect_opens(info->uuid, info, false);
        expect_opens(format_text("%s:%s", backend, info->uuid), info, true);
    }
    if (*info->pci_address) {
        expect_opens(info->pci_address, info, false);
        expect_opens(format_text("%s:%s", backend, info->pci_address), info, true);
    }
}

static void the_environment_chooses_the_default(void **state) {
    const fixture *f = *state;
    const char *before = getenv("LATHE_DEVICE");
    before = format_text("%s", before ? before : "");
    setenv("LATHE_DEVICE", f->info.selector, 1);
    expect_opens(NULL, &f->info, true);
    setenv("LATHE_DEVICE", "opencl:99", 1);
    lathe_device *device = f->device;
    assert_fails(lathe_device_open("", &device), LATHE_ERROR_NOT_FOUND,
                 "LATHE_DEVICE: no device fits \"opencl:99\"");
    assert_null(device);
    expect_opens(f->info.selector, &f->info, true);
    setenv("LATHE_DEVICE", before, 1);
}

static void an_older_struct_is_filled_no_further(void **state) {
    const fixture *f = *state;
    lathe_device_info info = {.struct_size = offsetof(lathe_device_info, platform),
                              .compute_units = 77};
    assert_ok(lathe_device_get_info(f->device, &info));
    assert_string_equal(info.name, f->info.name);
    assert_int_equal(info.compute_units, 77);
    info.struct_size = 0;
    assert_fails(lathe_device_get_info(f->device, &info), LATHE_ERROR_INVALID, "struct_size");
}

static void objects_of_two_devices_do_not_mix(void **state) {
    const fixture *f = *state;
    lathe_device *other;
    assert_ok(lathe_device_open(f->info.selector, &other));
    lathe_stream *stream = new_stream(other);
    lathe_event *event = new_event(other, 0);
    lathe_buffer *theirs = new_buffer(stream, 64, NULL, LATHE_BUFFER_ZEROED);
    lathe_buffer *none;

    assert_fails(lathe_buffer_fill(f->stream, theirs, 0, 64, "x", 1), LATHE_ERROR_INVALID,
                 "the buffer belongs to another device");
    assert_fails(lathe_buffer_write(f->stream, theirs, 0, "x", 1), LATHE_ERROR_INVALID,
                 "opened twice");
    assert_fails(lathe_event_record(event, f->stream), LATHE_ERROR_INVALID, "the event belongs");
    assert_fails(lathe_buffer_create(f->stream,
                                     LATHE_BUFFER_DESC(.size = 1, .pool = lathe_device_pool(other)),
                                     &none),
                 LATHE_ERROR_INVALID, "the pool belongs");
    assert_filled(stream, theirs, 0);

    lathe_device_release(other);
    lathe_stream_release(stream);
    lathe_event_release(event);
    lathe_buffer_release(theirs);
}

static void free_memory_is_known_or_refused(void **state) {
    const fixture *f = *state;
    uint64_t bytes;
    const lathe_status status = lathe_device_free_memory(f->device, &bytes);
    if (status == LATHE_OK || f->info.backend == LATHE_BACKEND_CUDA) {
        assert_ok(status);
        assert_in_range(bytes, 1, f->info.memory_bytes);
    } else {
        assert_fails(status, LATHE_ERROR_UNSUPPORTED, "free");
    }
}

static void null_is_released_and_otherwise_refused(void **state) {
    const fixture *f = *state;
    lathe_device_release(NULL);
    lathe_stream_release(NULL);
    lathe_event_release(NULL);
    lathe_buffer_release(NULL);
    lathe_pool_release(NULL);
    lathe_stream *stream = f->stream;
    assert_fails(lathe_stream_create(NULL, NULL, &stream), LATHE_ERROR_INVALID, "device is NULL");
    assert_null(stream);
    assert_fails(lathe_device_open(NULL, NULL), LATHE_ERROR_INVALID, "device is NULL");
    assert_fails(lathe_stream_synchronize(NULL), LATHE_ERROR_INVALID, "stream is NULL");
    assert_fails(lathe_event_record(NULL, f->stream), LATHE_ERROR_INVALID, "event is NULL");
    assert_fails(lathe_buffer_write(f->stream, NULL, 0, "x", 1), LATHE_ERROR_INVALID,
                 "buffer is NULL");
    assert_fails(lathe_pool_trim(NULL, 0), LATHE_ERROR_INVALID, "pool is NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_is_described_and_listed),
        cmocka_unit_test(it_opens_by_each_of_its_names),
        cmocka_unit_test(the_environment_chooses_the_default),
        cmocka_unit_test(an_older_struct_is_filled_no_further),
        cmocka_unit_test(objects_of_two_devices_do_not_mix),
        cmocka_unit_test(free_memory_is_known_or_refused),
        cmocka_unit_test(null_is_released_and_otherwise_refused),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
