/* The sums of a profile, from times that the test makes up. */
#include "support/harness.h"
#include "trace/timeline.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void claims_match_a_count_of_every_moment(void **state) {
    (void)state;
    enum { MOMENTS = 400, SPANS = 40 };
    static busy_time busy;
    for (uint64_t round = 0; round < 300; round++) {
        uint64_t seed = round;
        memset(&busy, 0, sizeof busy);
        int owner[MOMENTS] = {0};
        int64_t idle[SPANS + 1] = {0}, wanted[SPANS + 1] = {0}, longest = 0;
        for (int span = 1; span <= SPANS; span++) {
            const int64_t start = 1 + (int64_t)random_below(&seed, MOMENTS - 40);
            const int64_t end = start + (int64_t)random_below(&seed, 2 + round % 38);
            int64_t unclaimed = 0;
            for (int64_t moment = start; moment < end; moment++)
                if (!owner[moment])
                    owner[moment] = span, unclaimed++;
            assert_int_equal(busy_claim(&busy, start, end, &idle[span]), unclaimed);
        }
        int first = 0, last = 0;
        for (int moment = 1; moment < MOMENTS; moment++) {
            if (!owner[moment])
                continue;
            const int gap = last ? moment - last - 1 : 0;
            wanted[owner[moment]] += gap;
            longest = gap > longest ? gap : longest;
            first = first ? first : moment;
            last = moment;
        }
        assert_memory_equal(idle, wanted, sizeof idle);
        assert_int_equal(busy_longest_gap(&busy), longest);
        assert_int_equal(busy_elapsed(&busy), last + 1 - first);
    }
}

static void old_stretches_are_forgotten_but_not_their_gaps(void **state) {
    (void)state;
    static busy_time busy;
    const int64_t count = 5 * (int64_t)BUSY_STRETCHES;
    int64_t idle = 0;
    assert_int_equal(busy_claim(&busy, 1, 2, &idle), 1);
    for (int64_t i = 0; i < count; i++)
        assert_int_equal(busy_claim(&busy, 100 + 10 * i, 107 + 10 * i, &idle), 7);
    assert_int_equal(busy_claim(&busy, 1, 103, &idle), 0);
    assert_int_equal(idle, 98 + 3 * (count - 1));
    assert_int_equal(busy_longest_gap(&busy), 98);
    assert_int_equal(busy_elapsed(&busy), idle + 1 + 7 * count);
}

static const lathe_device_info card = {.selector = "cuda:0", .name = "card"};

static label_list *new_labels(const char *const *names, size_t count) {
    label_list *labels = calloc(1, sizeof *labels + count * sizeof *labels->parts);
    assert_non_null(labels);
    labels->count = count;
    label_set(&labels->whole, "step", "", "");
    for (size_t i = 0; i < count; i++)
        label_set(&labels->parts[i], names[i], "", "");
    return labels;
}

static lathe_profile_entry entry_of(const profile_timeline *timeline, lathe_profile_kind kind,
                                    const char *name) {
    for (size_t i = 0; i < timeline->sums.count; i++) {
        const total *sums = timeline->sums.entries[i];
        if (sums->kind == kind && strcmp(sums->label.name, name) == 0)
            return total_as_entry(sums);
    }
    fail_msg("no entry is named %s", name);
    return (lathe_profile_entry){0};
}

static void overlapping_nodes_count_once_and_the_slowdown_compares_neighbours(void **state) {
    (void)state;
    static profile_timeline timeline;
    label_list *labels = new_labels((const char *[]){"long", "", "short", "early"}, 4);
    timed_work work = {.kind = TIMED_NODES, .device = &card, .labels = labels};
    work.spans = (time_span[]){{1000, 9000}, {0, 0}, {2000, 4000}, {5000, 12000}};
    profile_timeline_add(&timeline, &work);
    work.kind = TIMED_WHOLE, work.spans = &(time_span){15000, 25000};
    profile_timeline_add(&timeline, &work);
    profile_timeline_finish(&timeline);

    assert_true(entry_of(&timeline, LATHE_PROFILE_WORK, "short").device_us == 2);
    assert_true(entry_of(&timeline, LATHE_PROFILE_WORK, "long").device_us == 6);
    assert_true(entry_of(&timeline, LATHE_PROFILE_WORK, "early").device_us == 3);
    assert_true(entry_of(&timeline, LATHE_PROFILE_WORK, "early").elapsed_us == 7);
    assert_true(entry_of(&timeline, LATHE_PROFILE_WORK, "step").idle_us == 3);
    const lathe_profile_entry device = entry_of(&timeline, LATHE_PROFILE_DEVICE, "card");
    assert_true(device.device_us == 21 && device.elapsed_us == 24 && device.idle_us == 3);
    const lathe_profile_entry step = entry_of(&timeline, LATHE_PROFILE_EXECUTABLE, "step");
    assert_true(step.calls == 2 && step.device_us == 21);
    assert_float_equal(step.slowdown, 0.1, 1e-6);
    totals_free(&timeline.sums);
    free(labels);
}

static void entries_past_the_limit_are_summed_as_one(void **state) {
    (void)state;
    static profile_timeline timeline;
    label_list *labels = new_labels((const char *[]){""}, 1);
    for (int64_t i = 1; i < TOTALS_MAX_ENTRIES + 50; i++) {
        char name[32];
        snprintf(name, sizeof name, "%lld", (long long)i);
        label_set(labels->parts, name, "", "");
        profile_timeline_add(
            &timeline,
            &(timed_work){.device = &card, .labels = labels, .spans = &(time_span){i, i + 1}});
    }
    profile_timeline_finish(&timeline);
    assert_int_equal(timeline.sums.count, TOTALS_MAX_ENTRIES + 1);
    assert_int_equal(entry_of(&timeline, LATHE_PROFILE_WORK, "others").calls, 50);
    totals_free(&timeline.sums);
    free(labels);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(claims_match_a_count_of_every_moment),
        cmocka_unit_test(old_stretches_are_forgotten_but_not_their_gaps),
        cmocka_unit_test(overlapping_nodes_count_once_and_the_slowdown_compares_neighbours),
        cmocka_unit_test(entries_past_the_limit_are_summed_as_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
