/* Launching kernels with checked arguments:
 *
 *   LATHE_LAUNCH(stream, kernel, LATHE_BLOCKS(16, 256), x, lathe_arg_buffer(y, 512), 3, 0.5f);
 *
 * A wrong count, size or kind is refused, as far as the program reveals the kernel's signature. */
#ifndef LATHE_LAUNCH_H
#define LATHE_LAUNCH_H

#include <lathe/status.h>

#ifdef __cplusplus
#define LATHE_CAST(type, value) static_cast<type>(value)
#else
#define LATHE_CAST(type, value) ((type)(value))
#endif

enum {
    /* The kernel may start before the one ahead of it has ended, and itself waits before it touches
     * memory. Where the device cannot overlap them, it is an ordinary launch. */
    LATHE_LAUNCH_DEPENDENT = 1 << 0,
    LATHE_LAUNCH_COOPERATIVE = 1 << 1, /* CUDA only */
};

/* Give `grid` and `block`, or `global` with an optional `block`. Trailing zeros mean 1. */
typedef struct lathe_shape {
    size_t struct_size;
    uint64_t global[3];  /* threads; exactly so many run */
    uint32_t grid[3];    /* blocks */
    uint32_t block[3];   /* threads a block: OpenCL's local size */
    uint32_t cluster[3]; /* blocks a cluster, on sm_90 and later */
    uint32_t flags;      /* LATHE_LAUNCH_* */
    /* Dynamic shared memory. On OpenCL it goes to a last __local parameter that has no argument. */
    size_t shared_bytes;
    /* Up to 1024 buffers that the kernel reaches through raw addresses, kept alive like arguments.
     */
    lathe_buffer *const *uses;
    size_t use_count;
} lathe_shape;
#define LATHE_SHAPE(...) LATHE_DESC(lathe_shape, __VA_ARGS__)

typedef enum lathe_arg_kind {
    LATHE_ARG_BUFFER = 1,  /* value.buffer, from `offset` on */
    LATHE_ARG_ADDRESS = 2, /* a raw device address in value.u64; OpenCL takes only 0 */
    LATHE_ARG_INTEGER = 3, /* the member of `value` that has `size` bytes */
    LATHE_ARG_FLOAT = 4,   /* the same; f16 and bf16 go as their bits */
    LATHE_ARG_BYTES = 5,   /* `size` bytes at value.bytes, such as a struct; copied by the launch */
    /* `size` bytes of local memory. On CUDA it is a part of dynamic shared memory, aligned to 16
     * bytes, and the kernel receives its offset as an unsigned int. */
    LATHE_ARG_LOCAL = 6,
    LATHE_ARG_TEXTURE = 7,       /* value.texture */
    LATHE_ARG_IMAGE = 8,         /* value.image: an OpenCL image, or a CUDA surface object */
    LATHE_ARG_IMAGE_SAMPLER = 9, /* LATHE_IMAGE_SAMPLER_* in value.u64, for OpenCL's sampler_t */
    LATHE_ARG_TENSOR_MAP = 10,   /* value.tensor_map */
} lathe_arg_kind;

/* A kernel argument. Its size never changes. The functions below only fill it in. */
typedef struct lathe_arg {
    lathe_arg_kind kind;
    uint32_t size;
    union {
        uint64_t u64;
        uint32_t u32;
        uint16_t u16;
        uint8_t u8;
        double f64;
        float f32;
        lathe_buffer *buffer;
        lathe_texture *texture;
        lathe_image *image;
        lathe_tensor_map *tensor_map;
        const void *bytes;
    } value;
    uint64_t offset;
} lathe_arg;

/* Takes up to 256 arguments. */
LATHE_API lathe_status lathe_kernel_launch(lathe_kernel *kernel, lathe_stream *stream,
                                           const lathe_shape *shape, const lathe_arg *args,
                                           size_t arg_count);

/* What the program reveals of a kernel's parameter, for a binding whose numbers have no type. */
typedef struct lathe_parameter_info {
    size_t struct_size;
    const char *declaration; /* "float* x", or ""; borrowed from the program */
    /* The kind of argument that suits it; LATHE_ARG_BYTES where nothing more is known. CUDA does
     * not tell a pointer from an integer, so there both are LATHE_ARG_INTEGER. */
    lathe_arg_kind kind;
    uint32_t size; /* in bytes; 0 where unknown */
} lathe_parameter_info;

/* The parameters in turn, from 0. Past the last, if that is known, LATHE_ERROR_NOT_FOUND. */
LATHE_API lathe_status lathe_kernel_get_parameter(const lathe_kernel *kernel, size_t index,
                                                  lathe_parameter_info *info);

/* A size past 32 bits stays too large for any kernel. */
static inline lathe_arg lathe_arg_blank(lathe_arg_kind kind, size_t size) {
    const lathe_arg arg = {
        kind, size < UINT32_MAX ? LATHE_CAST(uint32_t, size) : UINT32_MAX, {0}, 0};
    return arg;
}

/* On OpenCL the offset must be a multiple of the device's buffer_alignment. */
static inline lathe_arg lathe_arg_buffer(lathe_buffer *buffer, size_t offset) {
    lathe_arg arg = lathe_arg_blank(LATHE_ARG_BUFFER, 0);
    arg.value.buffer = buffer;
    arg.offset = offset;
    return arg;
}

static inline lathe_arg lathe_arg_bytes(const void *bytes, size_t size) {
    lathe_arg arg = lathe_arg_blank(LATHE_ARG_BYTES, size);
    arg.value.bytes = bytes;
    return arg;
}
#define LATHE_STRUCT(variable) lathe_arg_bytes(&(variable), sizeof(variable))

static inline lathe_arg lathe_arg_local(size_t size) {
    return lathe_arg_blank(LATHE_ARG_LOCAL, size);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): these are declarators */
#define LATHE_DEFINE_ARG(name, type, kind, member, stored)                                         \
    static inline lathe_arg lathe_arg_##name(type value) {                                         \
        lathe_arg arg = lathe_arg_blank(kind, sizeof(stored));                                     \
        arg.value.member = LATHE_CAST(stored, value);                                              \
        return arg;                                                                                \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
/* lathe_arg_i32(3), lathe_arg_f32(0.5f) and so on. */
LATHE_DEFINE_ARG(i8, int8_t, LATHE_ARG_INTEGER, u8, uint8_t)
LATHE_DEFINE_ARG(u8, uint8_t, LATHE_ARG_INTEGER, u8, uint8_t)
LATHE_DEFINE_ARG(i16, int16_t, LATHE_ARG_INTEGER, u16, uint16_t)
LATHE_DEFINE_ARG(u16, uint16_t, LATHE_ARG_INTEGER, u16, uint16_t)
LATHE_DEFINE_ARG(i32, int32_t, LATHE_ARG_INTEGER, u32, uint32_t)
LATHE_DEFINE_ARG(u32, uint32_t, LATHE_ARG_INTEGER, u32, uint32_t)
LATHE_DEFINE_ARG(i64, int64_t, LATHE_ARG_INTEGER, u64, uint64_t)
LATHE_DEFINE_ARG(u64, uint64_t, LATHE_ARG_INTEGER, u64, uint64_t)
LATHE_DEFINE_ARG(f32, float, LATHE_ARG_FLOAT, f32, float)
LATHE_DEFINE_ARG(f64, double, LATHE_ARG_FLOAT, f64, double)
LATHE_DEFINE_ARG(address, uint64_t, LATHE_ARG_ADDRESS, u64, uint64_t)
LATHE_DEFINE_ARG(texture, lathe_texture *, LATHE_ARG_TEXTURE, texture, lathe_texture *)
LATHE_DEFINE_ARG(image, lathe_image *, LATHE_ARG_IMAGE, image, lathe_image *)
LATHE_DEFINE_ARG(image_sampler, uint64_t, LATHE_ARG_IMAGE_SAMPLER, u64, uint64_t)
LATHE_DEFINE_ARG(tensor_map, lathe_tensor_map *, LATHE_ARG_TENSOR_MAP, tensor_map,
                 lathe_tensor_map *)
#undef LATHE_DEFINE_ARG

/* LATHE_BLOCKS(grid, block)     a one-dimensional shape
 * LATHE_THREADS(count)          exactly so many threads, in blocks of Lathe's choosing
 * LATHE_ARG(x)                  a lathe_arg from a buffer or other object, a number or a lathe_arg
 * LATHE_ARGS(...)               an array of them and its length, as two arguments of a call
 * LATHE_LAUNCH(stream, kernel, shape, ...)
 *
 * Each argument is evaluated once. In C the last two take up to 32. */
#ifdef __cplusplus
extern "C++" {
inline lathe_shape lathe_linear_shape(uint64_t global, uint32_t grid, uint32_t block) {
    return {sizeof(lathe_shape), {global, 0, 0}, {grid, 0, 0}, {block, 0, 0}, {}, 0, 0, nullptr, 0};
}

static inline lathe_arg lathe_arg_from(lathe_arg arg) {
    return arg;
}
static inline lathe_arg lathe_arg_from(lathe_buffer *buffer) {
    return lathe_arg_buffer(buffer, 0);
}
static inline lathe_arg lathe_arg_from(lathe_texture *texture) {
    return lathe_arg_texture(texture);
}
static inline lathe_arg lathe_arg_from(lathe_image *image) {
    return lathe_arg_image(image);
}
static inline lathe_arg lathe_arg_from(lathe_tensor_map *map) {
    return lathe_arg_tensor_map(map);
}
static inline lathe_arg lathe_arg_from(float value) {
    return lathe_arg_f32(value);
}
static inline lathe_arg lathe_arg_from(double value) {
    return lathe_arg_f64(value);
}
/* Integers and enumerations: `%` rules out host pointers and structs. */
template <class T, class = decltype(T() % 2)> static inline lathe_arg lathe_arg_from(T value) {
    return sizeof value == 1   ? lathe_arg_u8(static_cast<uint8_t>(value))
           : sizeof value == 2 ? lathe_arg_u16(static_cast<uint16_t>(value))
           : sizeof value == 4 ? lathe_arg_u32(static_cast<uint32_t>(value))
                               : lathe_arg_u64(static_cast<uint64_t>(value));
}

template <size_t count> struct lathe_arg_list { lathe_arg items[count + 1]; };
template <class... T> static inline lathe_arg_list<sizeof...(T)> lathe_arg_list_of(T... values) {
    return {{lathe_arg_from(values)...}};
}
template <class... T>
static inline lathe_status lathe_launch_with(lathe_stream *stream, lathe_kernel *kernel,
                                             const lathe_shape *shape, T... values) {
    return lathe_kernel_launch(kernel, stream, shape, lathe_arg_list_of(values...).items,
                               sizeof...(T));
}
}
#define LATHE_BLOCKS(grid, block)                                                                  \
    lathe_temporary(                                                                               \
        lathe_linear_shape(0, static_cast<uint32_t>(grid), static_cast<uint32_t>(block)))
#define LATHE_THREADS(count) lathe_temporary(lathe_linear_shape(static_cast<uint64_t>(count), 0, 0))
#define LATHE_ARG(x) lathe_arg_from(x)
#define LATHE_ARGS(...)                                                                            \
    lathe_arg_list_of(__VA_ARGS__).items,                                                          \
        (sizeof(lathe_arg_list_of(__VA_ARGS__)) / sizeof(lathe_arg) - 1)
#define LATHE_LAUNCH(...) lathe_launch_with(__VA_ARGS__)
#else
/* Field by field: GCC clears an initialiser of mostly zeros with a slow string instruction. */
static inline lathe_shape lathe_linear_shape(uint64_t global, uint32_t grid, uint32_t block) {
    lathe_shape shape;
    shape.struct_size = sizeof shape;
    shape.global[0] = global;
    shape.grid[0] = grid;
    shape.block[0] = block;
    shape.global[1] = shape.global[2] = 0;
    shape.grid[1] = shape.grid[2] = shape.block[1] = shape.block[2] = 0;
    shape.cluster[0] = shape.cluster[1] = shape.cluster[2] = shape.flags = 0;
    shape.shared_bytes = shape.use_count = 0;
    shape.uses = NULL;
    return shape;
}
#define LATHE_BLOCKS(blocks, threads)                                                              \
    (&(const lathe_shape[]){lathe_linear_shape(0, (uint32_t)(blocks), (uint32_t)(threads))}[0])
#define LATHE_THREADS(count)                                                                       \
    (&(const lathe_shape[]){lathe_linear_shape((uint64_t)(count), 0, 0)}[0])

static inline lathe_arg lathe_arg_itself(lathe_arg arg) {
    return arg;
}
static inline lathe_arg lathe_arg_whole(lathe_buffer *buffer) {
    return lathe_arg_buffer(buffer, 0);
}
static inline lathe_arg lathe_arg_char(char value) {
    return lathe_arg_u8((uint8_t)value);
}

/* clang-format off */
#define LATHE_ARG(x) _Generic((x), \
    lathe_arg: lathe_arg_itself, lathe_buffer *: lathe_arg_whole, \
    lathe_texture *: lathe_arg_texture, float: lathe_arg_f32, double: lathe_arg_f64, \
    lathe_image *: lathe_arg_image, lathe_tensor_map *: lathe_arg_tensor_map, \
    bool: lathe_arg_u8, char: lathe_arg_char, \
    signed char: lathe_arg_i8, unsigned char: lathe_arg_u8, \
    short: lathe_arg_i16, unsigned short: lathe_arg_u16, \
    int: lathe_arg_i32, unsigned: lathe_arg_u32, \
    long: lathe_arg_i64, unsigned long: lathe_arg_u64, \
    long long: lathe_arg_i64, unsigned long long: lathe_arg_u64)(x)

#define LATHE_ARGS(...) LATHE_LIST_(LATHE_COUNT_(~, __VA_ARGS__), __VA_ARGS__, ~)
#define LATHE_LAUNCH(stream, kernel, ...) \
    LATHE_LAUNCH_(stream, kernel, LATHE_COUNT_(__VA_ARGS__), __VA_ARGS__, ~)

/* The machinery. Every list ends in a spare `~`, since C11 allows no empty `...`. */
#define LATHE_LAUNCH_(stream, kernel, n, shape, ...) \
    lathe_kernel_launch(kernel, stream, shape, LATHE_LIST_(n, __VA_ARGS__))
#define LATHE_LIST_(n, ...) LATHE_LIST_OF_(n, __VA_ARGS__)
#define LATHE_LIST_OF_(n, ...) \
    (const lathe_arg[]){LATHE_EACH_##n(__VA_ARGS__) lathe_arg_address(0)}, n
#define LATHE_COUNT_(...) LATHE_PICK_(__VA_ARGS__, 32, 31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, \
    20, 19, 18, 17, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, ~)
#define LATHE_PICK_(first, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, \
    y, z, A, B, C, D, E, F, count, ...) count
#define LATHE_EACH_0(...)
#define LATHE_EACH_1(x, ...) LATHE_ARG(x), LATHE_EACH_0(__VA_ARGS__)
#define LATHE_EACH_2(x, ...) LATHE_ARG(x), LATHE_EACH_1(__VA_ARGS__)
#define LATHE_EACH_3(x, ...) LATHE_ARG(x), LATHE_EACH_2(__VA_ARGS__)
#define LATHE_EACH_4(x, ...) LATHE_ARG(x), LATHE_EACH_3(__VA_ARGS__)
#define LATHE_EACH_5(x, ...) LATHE_ARG(x), LATHE_EACH_4(__VA_ARGS__)
#define LATHE_EACH_6(x, ...) LATHE_ARG(x), LATHE_EACH_5(__VA_ARGS__)
#define LATHE_EACH_7(x, ...) LATHE_ARG(x), LATHE_EACH_6(__VA_ARGS__)
#define LATHE_EACH_8(x, ...) LATHE_ARG(x), LATHE_EACH_7(__VA_ARGS__)
#define LATHE_EACH_9(x, ...) LATHE_ARG(x), LATHE_EACH_8(__VA_ARGS__)
#define LATHE_EACH_10(x, ...) LATHE_ARG(x), LATHE_EACH_9(__VA_ARGS__)
#define LATHE_EACH_11(x, ...) LATHE_ARG(x), LATHE_EACH_10(__VA_ARGS__)
#define LATHE_EACH_12(x, ...) LATHE_ARG(x), LATHE_EACH_11(__VA_ARGS__)
#define LATHE_EACH_13(x, ...) LATHE_ARG(x), LATHE_EACH_12(__VA_ARGS__)
#define LATHE_EACH_14(x, ...) LATHE_ARG(x), LATHE_EACH_13(__VA_ARGS__)
#define LATHE_EACH_15(x, ...) LATHE_ARG(x), LATHE_EACH_14(__VA_ARGS__)
#define LATHE_EACH_16(x, ...) LATHE_ARG(x), LATHE_EACH_15(__VA_ARGS__)
#define LATHE_EACH_17(x, ...) LATHE_ARG(x), LATHE_EACH_16(__VA_ARGS__)
#define LATHE_EACH_18(x, ...) LATHE_ARG(x), LATHE_EACH_17(__VA_ARGS__)
#define LATHE_EACH_19(x, ...) LATHE_ARG(x), LATHE_EACH_18(__VA_ARGS__)
#define LATHE_EACH_20(x, ...) LATHE_ARG(x), LATHE_EACH_19(__VA_ARGS__)
#define LATHE_EACH_21(x, ...) LATHE_ARG(x), LATHE_EACH_20(__VA_ARGS__)
#define LATHE_EACH_22(x, ...) LATHE_ARG(x), LATHE_EACH_21(__VA_ARGS__)
#define LATHE_EACH_23(x, ...) LATHE_ARG(x), LATHE_EACH_22(__VA_ARGS__)
#define LATHE_EACH_24(x, ...) LATHE_ARG(x), LATHE_EACH_23(__VA_ARGS__)
#define LATHE_EACH_25(x, ...) LATHE_ARG(x), LATHE_EACH_24(__VA_ARGS__)
#define LATHE_EACH_26(x, ...) LATHE_ARG(x), LATHE_EACH_25(__VA_ARGS__)
#define LATHE_EACH_27(x, ...) LATHE_ARG(x), LATHE_EACH_26(__VA_ARGS__)
#define LATHE_EACH_28(x, ...) LATHE_ARG(x), LATHE_EACH_27(__VA_ARGS__)
#define LATHE_EACH_29(x, ...) LATHE_ARG(x), LATHE_EACH_28(__VA_ARGS__)
#define LATHE_EACH_30(x, ...) LATHE_ARG(x), LATHE_EACH_29(__VA_ARGS__)
#define LATHE_EACH_31(x, ...) LATHE_ARG(x), LATHE_EACH_30(__VA_ARGS__)
#define LATHE_EACH_32(x, ...) LATHE_ARG(x), LATHE_EACH_31(__VA_ARGS__)
/* clang-format on */
#endif

#endif
