/* Prints a checkpoint's layers, or why it does not open. It is both C and C++. */
#include <lathe/files.h>
#include <stdio.h>

int main(int argc, char **argv) {
    lathe_checkpoint *checkpoint;
    if (lathe_checkpoint_open(argv[argc - 1], &checkpoint) != LATHE_OK)
        puts(lathe_last_error());
    for (size_t i = 0; i < lathe_checkpoint_layer_count(checkpoint); i++) {
        lathe_layer_info layer = {.struct_size = sizeof layer};
        if (lathe_checkpoint_get_layer(checkpoint, i, &layer) == LATHE_OK)
            printf("%s %dx%d %s\n", layer.name, (int)layer.n, (int)layer.k, layer.format);
    }
    lathe_checkpoint_release(checkpoint);
    return 0;
}
