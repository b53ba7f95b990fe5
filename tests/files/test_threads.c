/* A checkpoint makes its metadata when it is first asked, whichever threads ask. */
#include "samples.h"

#include <pthread.h>

enum { THREADS = 4 };

static void *ask_and_release(void *checkpoint) {
    const char *text = NULL;
    double number = 0;
    lathe_checkpoint_get_number(checkpoint, "count", &number);
    lathe_checkpoint_get_text(checkpoint, "tokens", &text);
    lathe_checkpoint_release(checkpoint);
    return number == 7 ? (void *)text : NULL;
}

static void threads_get_one_text(void **state) {
    (void)state;
    const char *path =
        put_bytes(temp_folder(), "m.gguf", make_gguf("count u32 7; tokens strings a,b", ""));
    for (int round = 0; round < 50; round++) {
        lathe_checkpoint *model = open_checkpoint(path);
        pthread_t threads[THREADS];
        for (int i = 0; i < THREADS; i++)
            assert_int_equal(
                pthread_create(&threads[i], NULL, ask_and_release, lathe_checkpoint_retain(model)),
                0);
        for (int i = 0; i < THREADS; i++) {
            void *text;
            assert_int_equal(pthread_join(threads[i], &text), 0);
            assert_ptr_equal(text, text_of(model, "tokens"));
        }
        lathe_checkpoint_release(model);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(threads_get_one_text)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
