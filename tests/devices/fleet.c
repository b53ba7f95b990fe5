#include "devices/fleet.h"

static fleet opened;

void fleet_prepare(void) {
    setenv("POCL_DEVICES", "pthread pthread", 0);
}

static void enlist(lathe_device *device) {
    fixture *member = &opened.members[opened.count++];
    *member = (fixture){device, new_stream(device), {.struct_size = sizeof member->info}};
    assert_ok(lathe_device_get_info(device, &member->info));
    print_message("with %s: %s\n", member->info.selector, member->info.name);
}

static void open_others(void) {
    opened.count = 1;
    lathe_device *device, *shared = NULL;
    lathe_device_info info = {.struct_size = sizeof info};
    for (size_t i = 0; i < FLEET_MOST - 2 && lathe_device_describe(NULL, i, &info) == LATHE_OK;
         i++) {
        assert_ok(lathe_device_open(info.selector, &device));
        enlist(device);
        if (!shared && info.backend == LATHE_BACKEND_OPENCL)
            shared = device;
    }
    if (!shared)
        return;
    void *context, *id;
    assert_ok(lathe_device_native(shared, &context, &id));
    assert_ok(lathe_device_wrap_opencl(LATHE_WRAP_DESC(.handle = context), id, &device));
    enlist(device);
}

const fleet *fleet_of(void **state) {
    if (!opened.count)
        open_others();
    opened.members[0] = *(const fixture *)*state;
    return &opened;
}

void fleet_close(void) {
    for (size_t i = 1; i < opened.count; i++) {
        lathe_stream_release(opened.members[i].stream);
        lathe_device_release(opened.members[i].device);
    }
    opened.count = 0;
}

bool has_peer_access(const fixture *member, const fixture *peer) {
    bool direct;
    assert_ok(lathe_device_peer_access(member->device, peer->device, &direct));
    return direct;
}

bool reaches(const fixture *member, const fixture *owner, bool pinned) {
    if (!pinned)
        return has_peer_access(member, owner);
    return member->info.backend != LATHE_BACKEND_CUDA || owner->info.backend == LATHE_BACKEND_CUDA;
}

void expect_bytes(lathe_stream *stream, lathe_buffer *buffer, const uint8_t *wanted,
                  const char *what) {
    const size_t size = lathe_buffer_size(buffer);
    const uint8_t *host = lathe_buffer_host(buffer);
    uint8_t *copy = malloc(size);
    if (!copy)
        abort();
    assert_ok(host ? lathe_stream_synchronize(stream)
                   : lathe_buffer_read(stream, buffer, 0, copy, size));
    const uint8_t *bytes = host ? host : copy;
    size_t at = memcmp(bytes, wanted, size) ? 0 : size;
    while (at < size && bytes[at] == wanted[at])
        at++;
    const int found = at < size ? bytes[at] : 0;
    free(copy);
    if (at < size)
        fail_msg("%s: byte %zu of %zu is %#x, not %#x", what, at, size, found, wanted[at]);
}
