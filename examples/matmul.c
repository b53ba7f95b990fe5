/* A linear layer in one launch: y = relu(x·Wᵀ + bias), with bf16 inputs and f32 results. */
#include "check.h"

enum { M = 2, N = 3, K = 4 };

static lathe_buffer *upload_bf16(lathe_stream *stream, const float *values, size_t count) {
    uint16_t bits[N * K];
    check(lathe_dtype_convert(bits, LATHE_BF16, values, LATHE_F32, count));
    lathe_buffer *buffer;
    check(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = count * sizeof *bits, .data = bits),
                              &buffer));
    return buffer;
}

int main(void) {
    lathe_device *device;
    lathe_stream *stream;
    check(lathe_device_open(NULL, &device));
    check(lathe_stream_create(device, NULL, &stream));

    lathe_buffer *x = upload_bf16(stream, (const float[]){1, 2, 3, 4, 4, 3, 2, 1}, M * K);
    lathe_buffer *weights =
        upload_bf16(stream, (const float[]){1, 1, 1, 1, 1, 0, 0, -1, 0, 2, 0, 0}, N * K);
    lathe_buffer *bias = upload_bf16(stream, (const float[]){0.5f, 1, -1}, N);
    lathe_buffer *y;
    check(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = sizeof(float[M][N])), &y));
    check(lathe_buffer_freeze(weights)); /* so they may load while an earlier kernel still runs */

    /* Planning compiles, or finds in the cache, all that running needs. */
    lathe_matmul *plan;
    check(lathe_matmul_create(
        device,
        LATHE_MATMUL_DESC(.m = M, .n = N, .k = K, .dtype = LATHE_BF16, .out_dtype = LATHE_F32,
                          .activation = LATHE_ACTIVATION_RELU, .flags = LATHE_MATMUL_BIAS),
        &plan));
    lathe_matmul_info info = {.struct_size = sizeof info};
    check(lathe_matmul_get_info(plan, 0, &info));
    printf("kernel: %s\n", info.kernel);

    check(lathe_matmul_run(plan, stream,
                           LATHE_MATMUL_ARGS(.a = x, .b = weights, .c = y, .bias = bias), 1, 0));
    float result[M][N];
    check(lathe_buffer_read(stream, y, 0, result, sizeof result));
    for (int row = 0; row < M; row++)
        printf("y[%d] = %g %g %g\n", row, result[row][0], result[row][1], result[row][2]);

    lathe_matmul_release(plan);
    lathe_buffer_release(x);
    lathe_buffer_release(weights);
    lathe_buffer_release(bias);
    lathe_buffer_release(y);
    lathe_stream_release(stream);
    lathe_device_release(device);
    return 0;
}
