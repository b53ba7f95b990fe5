/* What needs no second rank and no GPU: our declarations, loading, and the checks of a group. */
#include "comm/library.h"
#include "comm/ranks.h"

#include <math.h>

#ifdef HAVE_NCCL_H
#include <nccl.h>
#endif

static void declarations_match(void **state) {
    (void)state;
#ifdef HAVE_NCCL_H
    const ncclConfig_t theirs = NCCL_CONFIG_INITIALIZER;
    assert_int_equal(NCCL_CONFIG_MAGIC, theirs.magic);
    assert_int_equal(NCCL_CONFIG_VERSION, NCCL_VERSION(2, 17, 0));
    assert_int_equal(NCCL_CONFIG_UNSET, NCCL_CONFIG_UNDEF_INT);
#define SAME_FIELD(our, their)                                                                     \
    assert_int_equal(offsetof(nccl_config, our), offsetof(ncclConfig_t, their))
    SAME_FIELD(magic, magic);
    SAME_FIELD(version, version);
    SAME_FIELD(blocking, blocking);
    SAME_FIELD(cluster_size, cgaClusterSize);
    SAME_FIELD(min_blocks, minCTAs);
    SAME_FIELD(max_blocks, maxCTAs);
    SAME_FIELD(net_name, netName);
    assert_int_equal(sizeof(nccl_config), offsetof(ncclConfig_t, splitShare));
    assert_int_equal(sizeof(nccl_id), sizeof(ncclUniqueId));
    assert_int_equal(sizeof(lathe_comm_id), sizeof(ncclUniqueId));

    const int pairs[][2] = {
        {NCCL_SUCCESS, ncclSuccess},
        {NCCL_SYSTEM_ERROR, ncclSystemError},
        {NCCL_INVALID_ARGUMENT, ncclInvalidArgument},
        {NCCL_INVALID_USAGE, ncclInvalidUsage},
        {NCCL_REMOTE_ERROR, ncclRemoteError},
        {NCCL_IN_PROGRESS, ncclInProgress},
        {NCCL_UINT8, ncclUint8},
        {NCCL_INT32, ncclInt32},
        {NCCL_UINT32, ncclUint32},
        {NCCL_INT64, ncclInt64},
        {NCCL_UINT64, ncclUint64},
        {NCCL_FLOAT16, ncclFloat16},
        {NCCL_FLOAT32, ncclFloat32},
        {NCCL_FLOAT64, ncclFloat64},
        {NCCL_BFLOAT16, ncclBfloat16},
        {LATHE_REDUCE_SUM, ncclSum},
        {LATHE_REDUCE_PRODUCT, ncclProd},
        {LATHE_REDUCE_MAX, ncclMax},
        {LATHE_REDUCE_MIN, ncclMin},
        {LATHE_REDUCE_MEAN, ncclAvg},
    };
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++)
        assert_int_equal(pairs[i][0], pairs[i][1]);
#else
    skip_because("nccl.h was not found when the tests were configured");
#endif
}

/* It comes before any load that succeeds, which would be final. */
static void a_missing_or_wrong_library_is_named(void **state) {
    (void)state;
    const char *before = getenv("LATHE_NCCL");
    before = format_text("%s", before ? before : "");
    lathe_comm_id id;
    const char *folder = temp_folder();
    setenv("LATHE_NCCL", folder, 1);
    assert_fails(lathe_comm_id_create(&id), LATHE_ERROR_UNSUPPORTED,
                 "lathe_comm_id_create needs NCCL: no libnccl.so.2 was found");
    put_text(folder, "libnccl.so.2", "not a library");
    assert_fails(lathe_comm_id_create(&id), LATHE_ERROR_UNSUPPORTED, folder);
    setenv("LATHE_NCCL", before, 1);
}

static void the_real_library_loads(void **state) {
    (void)state;
    if (nccl_load("the test") != LATHE_OK && strstr(lathe_last_error(), "was found"))
        skip_because("%s", lathe_last_error());
    assert_ok(nccl_load("the test"));
    assert_fails(nccl_check(NCCL_REMOTE_ERROR, "it"), LATHE_ERROR_RANK_LOST, "remote process");
}

static void a_group_is_checked_before_any_waiting(void **state) {
    const fixture *f = *state;
    const lathe_comm_id zeros = {0}, id = {{1}};
    lathe_comm *comm;
#define REFUSED(text, ...)                                                                         \
    assert_fails(lathe_comm_create(f->device, LATHE_COMM_DESC(__VA_ARGS__), &comm),                \
                 LATHE_ERROR_INVALID, text)
    REFUSED("size is 0", .id = &id);
    REFUSED("size is -1", .size = -1);
    REFUSED("do not fit in a group of 2", .id = &id, .rank = 2, .size = 2);
    REFUSED("from rank -1", .id = &id, .rank = -1, .size = 2);
    REFUSED("needs an id", .size = 2);
    REFUSED("all zeros", .id = &zeros, .size = 2);
    REFUSED("timeout_seconds is -1", .timeout_seconds = -1);
    REFUSED("timeout_seconds is nan", .timeout_seconds = NAN);
    assert_fails(lathe_comm_create_all(&f->device, 0, NULL, &comm), LATHE_ERROR_INVALID,
                 "count is 0");
    assert_fails(lathe_comm_wrap(f->device, NULL, &comm), LATHE_ERROR_INVALID, "is NULL");
    assert_fails(lathe_comm_all_reduce(NULL, f->stream, NULL), LATHE_ERROR_INVALID, "comm is NULL");
    if (f->info.backend != LATHE_BACKEND_CUDA)
        assert_fails(lathe_comm_create(f->device, NULL, &comm), LATHE_ERROR_UNSUPPORTED,
                     "need a CUDA device");
    assert_null(comm);
    lathe_comm_release(NULL);
}

int main(int argc, char **argv) {
    ranks_prepare(argc, argv, NULL, 0);
    const struct CMUnitTest offline[] = {cmocka_unit_test(declarations_match),
                                         cmocka_unit_test(a_missing_or_wrong_library_is_named),
                                         cmocka_unit_test(the_real_library_loads)};
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_group_is_checked_before_any_waiting)};
    const int failed = cmocka_run_group_tests(offline, NULL, NULL);
    return RUN_ON_EVERY_DEVICE(tests) || failed;
}
