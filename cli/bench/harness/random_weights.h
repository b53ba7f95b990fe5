/* Quantised weights of random bits. Their variance is about a third, like a random matrix's. */
#pragma once

#include "bench/cases/weights_kind.h"

/* What K must be a multiple of. */
int64_t weights_k_multiple(const weights_kind *kind);

/* What the format's own tensors take for one matrix. */
double weights_file_bytes(const weights_kind *kind, int64_t n, int64_t k);

/* A bank of `copies` equal runs of `matrices` matrices. `kind` has its dtype set. */
int random_weights(lathe_stream *stream, const weights_kind *kind, int64_t n, int64_t k,
                   size_t matrices, size_t copies, lathe_weights **weights);
