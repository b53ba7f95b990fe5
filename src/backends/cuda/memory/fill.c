#include "backends/fill.h"

#include "backends/cuda/memory/memory.h"
#include "base/util.h"

#include <string.h>

size_t cuda_fill_pieces(const op_fill *fill, CUDA_MEMSET_NODE_PARAMS pieces[CUDA_MAX_FILL_PIECES]) {
    const CUdeviceptr start = cuda_address(fill->to);
    size_t count = 0;
    for (size_t done = 0; done < fill->size; count++) {
        const fill_piece piece = fill_piece_at(fill, start, done);
        pieces[count] = (CUDA_MEMSET_NODE_PARAMS){.dst = start + done,
                                                  .elementSize = piece.pattern_size,
                                                  .width = piece.size / piece.pattern_size,
                                                  .height = 1};
        memcpy(&pieces[count].value, piece.pattern, sizeof pieces->value);
        done += piece.size;
    }
    return count;
}

static lathe_status enqueue_piece(CUstream stream, const CUDA_MEMSET_NODE_PARAMS *piece) {
    switch (piece->elementSize) {
    case 1:
        return CUDA_CALL(cuMemsetD8Async, piece->dst, (uint8_t)piece->value, piece->width, stream);
    case 2:
        return CUDA_CALL(cuMemsetD16Async, piece->dst, (uint16_t)piece->value, piece->width,
                         stream);
    default: return CUDA_CALL(cuMemsetD32Async, piece->dst, piece->value, piece->width, stream);
    }
}

static lathe_status enqueue_pieces(CUstream stream, const op_fill *fill) {
    CUDA_MEMSET_NODE_PARAMS pieces[CUDA_MAX_FILL_PIECES];
    const size_t count = cuda_fill_pieces(fill, pieces);
    for (size_t i = 0; i < count; i++)
        TRY(enqueue_piece(stream, &pieces[i]));
    return LATHE_OK;
}

/* The driver has no fill of 8 bytes, so each half of the pattern is a column of words. */
static lathe_status enqueue_columns(CUstream stream, const op_fill *fill) {
    TRY(CUDA_HAS(cuMemsetD2D32Async));
    const CUdeviceptr start = cuda_address(fill->to);
    for (size_t done = 0; done < fill->size;) {
        const fill_piece piece = fill_piece_at(fill, start, done);
        uint32_t words[2];
        memcpy(words, piece.pattern, sizeof words);
        if (piece.size == 1)
            TRY(CUDA_CALL(cuMemsetD8Async, start + done, piece.pattern[0], 1, stream));
        for (size_t i = 0; piece.size > 1 && i < COUNT_OF(words); i++)
            TRY(CUDA_CALL(cuMemsetD2D32Async, start + done + i * sizeof *words, sizeof words,
                          words[i], 1, piece.size / sizeof words, stream));
        done += piece.size;
    }
    return LATHE_OK;
}

/* Columns are slow, so they make only the start, which copies then double. */
static lathe_status enqueue_long_pattern(CUstream stream, const op_fill *fill) {
    enum { SEED_BYTES = 64 << 10 };
    op_fill seed = *fill;
    seed.size = MIN(fill->size, SEED_BYTES);
    TRY(enqueue_columns(stream, &seed));
    const CUdeviceptr start = cuda_address(fill->to);
    for (size_t done = seed.size; done < fill->size; done *= 2)
        TRY(CUDA_CALL(cuMemcpyDtoDAsync, start + done, start, MIN(done, fill->size - done),
                      stream));
    return LATHE_OK;
}

lathe_status cuda_enqueue_fill(CUstream stream, const op_fill *fill) {
    return fill->pattern_size > sizeof(uint32_t) ? enqueue_long_pattern(stream, fill)
                                                 : enqueue_pieces(stream, fill);
}
