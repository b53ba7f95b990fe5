#include "support/cli.h"

#include <string.h>

enum { BATCH = 2048 };

/* SplitMix64's mixer. It is used as a function of the position, so no value waits for the last. */
static uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

static void store_each(char *data, tensor_type type, const float *values, size_t count) {
    const size_t size = tensor_type_size(type);
    for (size_t i = 0; i < count; i++) {
        union {
            double f64;
            uint8_t u8;
            uint16_t u16;
            uint32_t u32;
            uint64_t u64;
        } element;
        const uint8_t whole = (uint8_t)((values[i] + 1.0) * (type == TENSOR_BOOL ? 1 : 50));
        if (type == TENSOR_F64)
            element.f64 = values[i];
        else if (size == 1)
            element.u8 = whole;
        else if (size == 2)
            element.u16 = whole;
        else if (size == 4)
            element.u32 = whole;
        else
            element.u64 = whole;
        memcpy(data + i * size, &element, size);
    }
}

void fill_random_bits(void *data, size_t size, uint64_t seed) {
    const uint64_t origin = mix(seed + 1);
    for (size_t i = 0; i < size; i += sizeof(uint64_t)) {
        const uint64_t bits = mix(origin + i * 0x9e3779b97f4a7c15U);
        memcpy((char *)data + i, &bits, size - i < sizeof bits ? size - i : sizeof bits);
    }
}

void fill_random(void *data, tensor_type type, size_t count, uint64_t seed) {
    const uint64_t origin = mix(seed + 1);
    for (size_t first = 0; first < count; first += BATCH) {
        float values[BATCH];
        for (size_t i = 0; i < BATCH; i += 2) {
            const uint64_t bits = mix(origin + (first + i) * 0x9e3779b97f4a7c15U);
            values[i] = (float)(int32_t)(bits >> 40) * 0x1p-23F - 1;
            values[i + 1] = (float)(int32_t)(bits & 0xffffff) * 0x1p-23F - 1;
        }
        char *to = (char *)data + first * tensor_type_size(type);
        const size_t length = count - first < BATCH ? count - first : BATCH;
        if (tensor_type_dtype(type))
            lathe_dtype_convert(to, (lathe_dtype)type, values, LATHE_F32, length);
        else
            store_each(to, type, values, length);
    }
}
