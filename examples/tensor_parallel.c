/* An MLP, y = silu(x·Uᵀ)·Dᵀ, with its hidden units shared out among the ranks. Each computes a part
 * of every output's sum, and one all-reduce adds the parts. A step is one graph.
 *
 *   mpirun -n 2 tensor_parallel ID_FILE      (a new file, in a folder that all ranks see) */
#include "check.h"

#include <math.h>
#include <unistd.h>

enum { TOKENS = 8, WIDTH = 256, HIDDEN = 1024, OUTPUTS = TOKENS * WIDTH, TIMEOUT_SECONDS = 60 };

/* As Open MPI or MPICH sets it. */
static int from_mpirun(const char *name, const char *other_name, int otherwise) {
    const char *text = getenv(name) ? getenv(name) : getenv(other_name);
    return text ? (int)strtol(text, NULL, 10) : otherwise;
}

/* Any way will do, such as MPI_Bcast. A file needs no library. */
static lathe_comm *join(lathe_device *device, int rank, int size, const char *path) {
    lathe_comm_id id;
    if (rank == 0)
        check(lathe_comm_id_create(&id));
    bool shared = false;
    for (int tries = 0; !shared && tries < (rank ? 10 * TIMEOUT_SECONDS : 1); tries++) {
        FILE *file = fopen(path, rank ? "rb" : "wbx");
        shared = file && (rank ? fread(&id, sizeof id, 1, file) : fwrite(&id, sizeof id, 1, file));
        if (!file || fclose(file) != 0 || !shared)
            usleep(100000);
    }
    if (!shared) {
        perror(path);
        exit(EXIT_FAILURE);
    }
    lathe_comm *comm;
    const lathe_status status = lathe_comm_create(
        device,
        LATHE_COMM_DESC(.id = &id, .rank = rank, .size = size, .timeout_seconds = TIMEOUT_SECONDS),
        &comm);
    if (rank == 0)
        remove(path);
    check(status);
    return comm;
}

/* The part that starts at (top, left) of a made-up matrix, as a checkpoint's would be read. */
static lathe_buffer *load(lathe_stream *stream, int top, int rows, int left, int columns) {
    static float values[HIDDEN * WIDTH];
    for (int i = 0; i < rows * columns; i++)
        values[i] = (float)((top + i / columns + 3) * (left + i % columns + 7) % 61 - 30) / 200;
    const size_t size = sizeof *values * (size_t)rows * (size_t)columns;
    lathe_buffer *buffer;
    check(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = size, .data = values), &buffer));
    return buffer;
}

static void multiply(lathe_stream *stream, lathe_buffer *c, lathe_buffer *a, lathe_buffer *b, int n,
                     int k, lathe_activation activation) {
    lathe_matmul *plan;
    check(lathe_matmul_create(lathe_stream_device(stream),
                              LATHE_MATMUL_DESC(.m = TOKENS, .n = n, .k = k, .dtype = LATHE_F32,
                                                .activation = activation),
                              &plan));
    check(lathe_matmul_run(plan, stream, LATHE_MATMUL_ARGS(.a = a, .b = b, .c = c), 1, 0));
    lathe_matmul_release(plan); /* the graph keeps what it uses */
    lathe_buffer_release(a);
    lathe_buffer_release(b);
}

/* Without a communicator, this device does it all. */
static void run_mlp(lathe_stream *stream, lathe_comm *comm, float result[OUTPUTS]) {
    const int rank = comm ? lathe_comm_rank(comm) : 0, size = comm ? lathe_comm_size(comm) : 1;
    const int first = HIDDEN * rank / size, units = HIDDEN * (rank + 1) / size - first;
    lathe_buffer *x = load(stream, 0, TOKENS, 0, WIDTH), *hidden, *y;
    lathe_buffer *up = load(stream, first, units, 0, WIDTH);
    lathe_buffer *down = load(stream, 0, WIDTH, first, units);
    check(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = sizeof(float[TOKENS][HIDDEN])),
                              &hidden));
    check(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = sizeof(float[OUTPUTS])), &y));

    lathe_graph *graph;
    check(lathe_stream_begin_capture(stream));
    multiply(stream, hidden, x, up, units, WIDTH, LATHE_ACTIVATION_SILU);
    multiply(stream, y, hidden, down, WIDTH, units, LATHE_ACTIVATION_NONE);
    if (comm)
        check(lathe_comm_all_reduce(
            comm, stream, LATHE_COLLECTIVE(.to = y, .count = OUTPUTS, .type = LATHE_COMM_F32)));
    check(lathe_stream_end_capture(stream, &graph));

    lathe_executable *step;
    check(lathe_graph_instantiate(graph, &step, NULL));
    check(lathe_executable_launch(step, stream));
    check(lathe_buffer_read(stream, y, 0, result, sizeof(float[OUTPUTS])));
    lathe_executable_release(step);
    lathe_graph_release(graph);
    lathe_buffer_release(y);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: mpirun -n RANKS %s ID_FILE\n", argv[0]);
        return 2;
    }
    const int rank = from_mpirun("OMPI_COMM_WORLD_RANK", "PMI_RANK", 0);
    const int size = from_mpirun("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", 1);
    char card[32];
    snprintf(card, sizeof card, "cuda:%d",
             from_mpirun("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", 0));
    lathe_device *device;
    lathe_stream *stream;
    check(lathe_device_open(getenv("LATHE_DEVICE") ? NULL : card, &device));
    check(lathe_stream_create(device, NULL, &stream));
    lathe_comm *comm = join(device, rank, size, argv[1]);

    float together[OUTPUTS], alone[OUTPUTS];
    run_mlp(stream, comm, together);
    run_mlp(stream, NULL, alone);
    double error = 0, norm = 0;
    for (int i = 0; i < OUTPUTS; i++) {
        error = hypot(error, together[i] - alone[i]);
        norm = hypot(norm, alone[i]);
    }
    const bool agrees = error < 1e-5 * norm;
    printf("rank %d of %d %s one device: relative error %.1e\n", rank, size,
           agrees ? "agrees with" : "DIFFERS from", error / norm);

    lathe_comm_release(comm);
    lathe_stream_release(stream);
    lathe_device_release(device);
    return !agrees;
}
