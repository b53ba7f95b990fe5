/* Images, samplers and textures, in kernels as each backend's users write them. */
#include "common.h"

#include <math.h>

static const char opencl_source[] =
    "kernel void sample2(global float *out, global const float4 *at, read_only image2d_t image,\n"
    "                    sampler_t sampler) {\n"
    "    out[get_global_id(0)] = read_imagef(image, sampler, at[get_global_id(0)].xy).x;\n}\n"
    "kernel void sample3(global float *out, global const float4 *at, read_only image3d_t image,\n"
    "                    sampler_t sampler) {\n"
    "    out[get_global_id(0)] = read_imagef(image, sampler, at[get_global_id(0)]).x;\n}\n"
    "kernel void flip(write_only image2d_t to, read_only image2d_t from) {\n"
    "    const int2 at = (int2)(get_global_id(0), get_global_id(1));\n"
    "    write_imageui(to, at.yx, read_imageui(from, at).wzyx);\n}\n"
    "kernel void layers(read_only image2d_array_t images) {}\n";

static const char cuda_source[] =
    "__global__ void sample2(float *out, const float4 *at, cudaTextureObject_t texture) {\n"
    "    at += threadIdx.x;\n"
    "    out[threadIdx.x] = tex2D<float>(texture, at->x, at->y);\n}\n"
    "__global__ void sample3(float *out, const float4 *at, cudaTextureObject_t texture) {\n"
    "    at += threadIdx.x;\n"
    "    out[threadIdx.x] = tex3D<float>(texture, at->x, at->y, at->z);\n}\n"
    "__global__ void flip(cudaSurfaceObject_t to, cudaSurfaceObject_t from) {\n"
    "    const uchar4 texel = surf2Dread<uchar4>(from, 4 * threadIdx.x, threadIdx.y);\n"
    "    surf2Dwrite(make_uchar4(texel.w, texel.z, texel.y, texel.x), to, 4 * threadIdx.y,\n"
    "                threadIdx.x);\n}\n";

static bool is_cuda(const fixture *f) {
    return f->info.backend == LATHE_BACKEND_CUDA;
}

static lathe_program *program_for(const fixture *f) {
    return build(f, LATHE_PROGRAM_DESC(.source = is_cuda(f) ? cuda_source : opencl_source), NULL);
}

static lathe_image *new_image(const fixture *f, const lathe_image_desc *desc) {
    lathe_image *image;
    assert_ok(lathe_image_create(f->device, desc, &image));
    return image;
}

enum { WIDTH = 8, HEIGHT = 4, DEPTH = 2, TEXELS = WIDTH * HEIGHT * DEPTH, SAMPLES = 64 };
static const int extents[] = {WIDTH, HEIGHT, DEPTH};

/* The texel that an index stands for, or -1 for the border. */
static int address(int index, int extent, uint64_t sampler) {
    const int turn = (index % (2 * extent) + 2 * extent) % (2 * extent);
    if (sampler & LATHE_IMAGE_SAMPLER_REPEAT)
        return turn % extent;
    if (sampler & LATHE_IMAGE_SAMPLER_MIRROR)
        return turn < extent ? turn : 2 * extent - 1 - turn;
    if (sampler & LATHE_IMAGE_SAMPLER_BORDER && (index < 0 || index >= extent))
        return -1;
    return MIN(MAX(index, 0), extent - 1);
}

/* `at` counts texels. */
static float sample_on_host(const float *texels, bool deep, const float *at, uint64_t sampler) {
    const int rank = deep ? 3 : 2;
    const bool linear = sampler & LATHE_IMAGE_SAMPLER_LINEAR;
    float sum = 0;
    for (int corner = 0; corner < (linear ? 1 << rank : 1); corner++) {
        float weight = 1;
        int index = 0;
        for (int axis = rank - 1; axis >= 0; axis--) {
            const float place = at[axis] - (linear ? 0.5F : 0), fraction = place - floorf(place);
            const int far = corner >> axis & 1;
            const int texel = address((int)floorf(place) + far, extents[axis], sampler);
            weight *= texel < 0 ? 0 : !linear ? 1 : far ? fraction : 1 - fraction;
            index = index * extents[axis] + MAX(texel, 0);
        }
        sum += weight * texels[index];
    }
    return sum;
}

/* The coordinates end in a quarter or three, which the hardware's 8-bit weights hold exactly. */
static void check_sampler(const fixture *f, lathe_kernel *kernel, lathe_image *image,
                          const float *texels, bool deep, uint64_t sampler) {
    const int rank = deep ? 3 : 2;
    float at[SAMPLES][4] = {0}, wanted[SAMPLES], got[SAMPLES];
    uint64_t seed = sampler;
    for (size_t i = 0; i < SAMPLES; i++) {
        for (int axis = 0; axis < rank; axis++)
            at[i][axis] = (float)random_below(&seed, 2 * (size_t)extents[axis] + 8) / 2 - 1.75F;
        wanted[i] = sample_on_host(texels, deep, at[i], sampler);
        for (int axis = 0; axis < rank && sampler & LATHE_IMAGE_SAMPLER_NORMALIZED; axis++)
            at[i][axis] /= (float)extents[axis];
    }
    lathe_buffer *places = buffer_with(f, at, sizeof at, 0), *out = zeroed_buffer(f, sizeof got);
    lathe_texture *texture = NULL;
    if (is_cuda(f))
        assert_ok(
            lathe_texture_create(LATHE_TEXTURE_DESC(.image = image, .sampler = sampler), &texture));
    const lathe_shape *shape = LATHE_BLOCKS(1, SAMPLES);
    assert_ok(texture ? LATHE_LAUNCH(f->stream, kernel, shape, out, places, texture)
                      : LATHE_LAUNCH(f->stream, kernel, shape, out, places, image,
                                     lathe_arg_image_sampler(sampler)));
    lathe_texture_release(texture);
    assert_ok(lathe_buffer_read(f->stream, out, 0, got, sizeof got));
    for (size_t i = 0; i < SAMPLES; i++)
        if (!(fabsf(got[i] - wanted[i]) < 1e-3F))
            fail_msg("sampler %#x in %d dimensions gave %g at (%g, %g, %g), not %g", (int)sampler,
                     rank, got[i], at[i][0], at[i][1], at[i][2], wanted[i]);
    lathe_buffer_release(out);
    lathe_buffer_release(places);
}

static void every_sampler_agrees_with_a_model(void **state) {
    const fixture *f = *state;
    NEED_FEATURE(f, LATHE_FEATURE_IMAGES);
    static const uint64_t modes[] = {0,
                                     LATHE_IMAGE_SAMPLER_BORDER,
                                     LATHE_IMAGE_SAMPLER_NORMALIZED,
                                     LATHE_IMAGE_SAMPLER_NORMALIZED | LATHE_IMAGE_SAMPLER_BORDER,
                                     LATHE_IMAGE_SAMPLER_NORMALIZED | LATHE_IMAGE_SAMPLER_REPEAT,
                                     LATHE_IMAGE_SAMPLER_NORMALIZED | LATHE_IMAGE_SAMPLER_MIRROR};
    uint8_t bytes[TEXELS];
    float texels[TEXELS];
    uint64_t seed = 4;
    fill_with_noise(bytes, sizeof bytes, &seed);
    for (size_t i = 0; i < TEXELS; i++)
        texels[i] = (float)bytes[i] / 255;
    lathe_program *program = program_for(f);
    for (int kind = 0; kind < 4; kind++) {
        const bool deep = kind >= 2;
        lathe_image *image = new_image(
            f, LATHE_IMAGE_DESC(.width = WIDTH, .height = HEIGHT, .depth = deep ? DEPTH : 0,
                                .texel = kind % 2 ? LATHE_TEXEL_UNORM8 : LATHE_TEXEL_F32,
                                .data = kind % 2 ? (void *)bytes : (void *)texels));
        lathe_kernel *kernel = kernel_named(program, deep ? "sample3" : "sample2");
        for (size_t i = 0; i < 2 * COUNT_OF(modes); i++)
            check_sampler(f, kernel, image, texels, deep,
                          modes[i / 2] | (i % 2 ? LATHE_IMAGE_SAMPLER_LINEAR : 0));
        lathe_image_release(image);
    }
    lathe_program_release(program);
}

static void a_graph_writes_images_and_keeps_them(void **state) {
    const fixture *f = *state;
    NEED_FEATURE(f, LATHE_FEATURE_IMAGES);
    uint8_t wanted[WIDTH][HEIGHT][4];
    lathe_image *from = new_image(f, LATHE_IMAGE_DESC(.width = WIDTH, .height = HEIGHT,
                                                      .texel = LATHE_TEXEL_U8, .channels = 4));
    lathe_image *to = new_image(f, LATHE_IMAGE_DESC(.width = HEIGHT, .height = WIDTH,
                                                    .texel = LATHE_TEXEL_U8, .channels = 4));
    lathe_buffer *in = new_buffer(f->stream, sizeof wanted, NULL, LATHE_BUFFER_PINNED);
    lathe_buffer *out = zeroed_buffer(f, sizeof wanted);
    lathe_program *program = program_for(f);
    assert_ok(lathe_stream_begin_capture(f->stream));
    assert_ok(lathe_image_copy_in(f->stream, from, NULL, in, 0));
    assert_ok(LATHE_LAUNCH(f->stream, kernel_named(program, "flip"),
                           LATHE_SHAPE(.grid = {1}, .block = {WIDTH, HEIGHT}), to, from));
    assert_ok(lathe_image_copy_out(f->stream, to, NULL, out, 0));
    lathe_executable *executable = end_capture(f);
    lathe_program_release(program);
    lathe_image_release(from);
    lathe_image_release(to);

    uint8_t(*given)[WIDTH][4] = lathe_buffer_host(in);
    for (uint64_t round = 0, seed = 0; round < 2; round++) {
        fill_with_noise(given, sizeof wanted, &seed);
        for (size_t i = 0; i < sizeof wanted; i++)
            wanted[i / 4 / HEIGHT][i / 4 % HEIGHT][i % 4] =
                given[i / 4 % HEIGHT][i / 4 / HEIGHT][3 - i % 4];
        assert_ok(lathe_executable_launch(executable, f->stream));
        expect_contents(f, out, wanted, sizeof wanted, "the flipped image");
    }
    lathe_executable_release(executable);
    lathe_buffer_release(out);
    lathe_buffer_release(in);
}

static void check_regions(const fixture *f, const lathe_image_desc *desc, size_t texel_size,
                          uint64_t *seed) {
    enum { MOST = TEXELS * 16 };
    uint8_t model[MOST], noise[MOST + 16], staged[sizeof noise];
    fill_with_noise(model, sizeof model, seed);
    lathe_image_desc filled = *desc;
    filled.data = model;
    lathe_image *image = new_image(f, &filled);
    for (int step = 0; step < 8; step++) {
        lathe_image_region region = {.struct_size = sizeof region};
        size_t counts[] = {1, 1, 1};
        for (size_t axis = 0; axis < (desc->depth ? 3 : 2); axis++) {
            region.origin[axis] = random_below(seed, (size_t)extents[axis]);
            const size_t rest = (size_t)extents[axis] - region.origin[axis];
            region.extent[axis] = random_below(seed, rest + 1);
            counts[axis] = region.extent[axis] ? region.extent[axis] : rest;
        }
        fill_with_noise(noise, sizeof noise, seed);
        memcpy(staged, noise, sizeof noise);
        lathe_buffer *buffer =
            buffer_with(f, noise, sizeof noise, step & 2 ? LATHE_BUFFER_PINNED : 0);
        const bool inwards = step % 2 == 0;
        assert_ok((inwards ? lathe_image_copy_in : lathe_image_copy_out)(f->stream, image, &region,
                                                                         buffer, texel_size));
        for (size_t row = 0, size = counts[0] * texel_size; row < counts[1] * counts[2]; row++) {
            const size_t y = region.origin[1] + row % counts[1],
                         z = region.origin[2] + row / counts[1];
            uint8_t *texels = model + ((z * HEIGHT + y) * WIDTH + region.origin[0]) * texel_size;
            uint8_t *packed = staged + texel_size + row * size;
            memcpy(inwards ? texels : packed, inwards ? packed : texels, size);
        }
        const char *what = format_text("texel %d, step %d", (int)desc->texel, step);
        expect_contents(f, buffer, staged, sizeof staged, what);
        assert_ok(lathe_image_copy_out(f->stream, image, NULL, buffer, 0));
        expect_contents(f, buffer, model, texel_size * WIDTH * HEIGHT * MAX(desc->depth, 1), what);
        lathe_buffer_release(buffer);
    }
    lathe_image_release(image);
}

static void regions_of_every_type_are_copied(void **state) {
    const fixture *f = *state;
    NEED_FEATURE(f, LATHE_FEATURE_IMAGES);
    static const size_t sizes[] = {4, 2, 1, 2, 4, 1, 2, 4, 1, 2, 1, 2};
    uint64_t seed = 8;
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        const uint32_t channels = i % 3 == 0 ? 1 : i % 3 == 1 && !is_on_pocl(f) ? 2 : 4;
        check_regions(f,
                      LATHE_IMAGE_DESC(.width = WIDTH, .height = HEIGHT, .depth = i % 2 * DEPTH,
                                       .texel = (lathe_texel)(i / 2), .channels = channels),
                      sizes[i / 2] * channels, &seed);
    }
}

static void bad_images_and_copies_are_refused(void **state) {
    const fixture *f = *state;
    NEED_FEATURE(f, LATHE_FEATURE_IMAGES);
    lathe_image *image;
#define CREATE(...) lathe_image_create(f->device, LATHE_IMAGE_DESC(__VA_ARGS__), &image)
    assert_invalid(CREATE(.width = 4), "the height is 0");
    assert_invalid(CREATE(.width = 4, .height = 4, .depth = SIZE_MAX), "in 3 dimensions");
    assert_invalid(CREATE(.width = 4, .height = 4, .channels = 3), "1, 2 or 4");
    assert_invalid(CREATE(.width = 4, .height = 4, .texel = (lathe_texel)99), "no lathe_texel");
    if (is_on_pocl(f))
        assert_fails(CREATE(.width = 4, .height = 4, .channels = 2), LATHE_ERROR_UNSUPPORTED,
                     "no images with 2 channels");
    assert_ok(CREATE(.width = 4, .height = 3));
    lathe_image_desc desc = {.struct_size = sizeof desc};
    assert_ok(lathe_image_get_desc(image, &desc));
    assert_true(desc.width == 4 && desc.height == 3 && !desc.depth && desc.channels == 1);
    assert_ptr_equal(lathe_image_device(image), f->device);

    lathe_buffer *buffer = zeroed_buffer(f, 50);
#define COPY_OUT(region, offset) lathe_image_copy_out(f->stream, image, region, buffer, offset)
    assert_invalid(COPY_OUT(NULL, 4), "48 bytes at offset 4 do not fit");
    assert_invalid(COPY_OUT(NULL, 2), "no multiple of their 4 bytes");
    assert_invalid(COPY_OUT(LATHE_IMAGE_REGION(.origin = {1}, .extent = {4}), 0), "width of 4");
    assert_invalid(COPY_OUT(LATHE_IMAGE_REGION(.origin = {0, 0, 1}), 0), "depth of 1");
    assert_ok(lathe_buffer_freeze(buffer));
    assert_invalid(COPY_OUT(NULL, 0), "frozen");
    lathe_buffer_release(buffer);
    lathe_image_release(image);
}

static void bad_arguments_are_named(void **state) {
    const fixture *f = *state;
    NEED_FEATURE(f, LATHE_FEATURE_IMAGES);
    lathe_program *program = program_for(f);
    lathe_image *image =
        new_image(f, LATHE_IMAGE_DESC(.width = 4, .height = 4, .texel = LATHE_TEXEL_U8));
    lathe_buffer *buffer = zeroed_buffer(f, 64);
    lathe_texture *texture;
#define SAMPLE(name, ...)                                                                          \
    LATHE_LAUNCH(f->stream, kernel_named(program, name), LATHE_THREADS(1), buffer, buffer,         \
                 __VA_ARGS__)
#define TEXTURE(...) lathe_texture_create(LATHE_TEXTURE_DESC(__VA_ARGS__), &texture)
    if (is_cuda(f)) {
        assert_invalid(SAMPLE("sample2", lathe_arg_image_sampler(0)), "lathe_texture_create");
        assert_invalid(SAMPLE("sample2", lathe_arg_image(NULL)), "a NULL image");
        assert_invalid(TEXTURE(.image = image, .sampler = LATHE_IMAGE_SAMPLER_LINEAR),
                       "read as floats");
        assert_invalid(TEXTURE(.image = image, .sampler = LATHE_IMAGE_SAMPLER_MIRROR),
                       "NORMALIZED");
        assert_invalid(TEXTURE(.buffer = buffer, .image = image), "only a sampler");
        assert_invalid(TEXTURE(.buffer = buffer, .sampler = 1), "only a texture of an image");
    } else {
        const lathe_arg plain = lathe_arg_image_sampler(0);
        assert_invalid(SAMPLE("sample3", image, plain),
                       "a 2D image, but the kernel takes a 3D image");
        assert_invalid(SAMPLE("sample2", buffer, plain),
                       "a buffer, but the kernel takes a 2D image");
        assert_invalid(SAMPLE("sample2", image, image), "but the kernel takes a sampler");
        assert_invalid(SAMPLE("sample2", image, 0), "but the kernel takes a sampler");
        assert_invalid(SAMPLE("sample2", image, lathe_arg_image_sampler(32)),
                       "no LATHE_IMAGE_SAMPLER_");
        assert_invalid(SAMPLE("sample2", image,
                              lathe_arg_image_sampler(LATHE_IMAGE_SAMPLER_BORDER |
                                                      LATHE_IMAGE_SAMPLER_REPEAT)),
                       "more than one");
        assert_invalid(
            LATHE_LAUNCH(f->stream, kernel_named(program, "layers"), LATHE_THREADS(1), image),
            "a type that Lathe cannot pass");
        assert_fails(TEXTURE(.image = image), LATHE_ERROR_UNSUPPORTED, "an image and a sampler");
    }
    lathe_buffer_release(buffer);
    lathe_image_release(image);
    lathe_program_release(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(regions_of_every_type_are_copied),
        cmocka_unit_test(every_sampler_agrees_with_a_model),
        cmocka_unit_test(a_graph_writes_images_and_keeps_them),
        cmocka_unit_test(bad_images_and_copies_are_refused),
        cmocka_unit_test(bad_arguments_are_named),
    };
    return compile_and_run_on_every_device(cuda_source, tests, COUNT_OF(tests));
}
