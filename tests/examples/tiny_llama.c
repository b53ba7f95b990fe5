#include "tiny_llama.h"

#include "support/harness.h"

#include <math.h>
#include <string.h>

enum { Q_SIZE = HEADS * HEAD_SIZE, KV_SIZE = KV_HEADS * HEAD_SIZE };

static weight weights[WEIGHTS];

static void make_weight(int index, int matrices, int rows, int columns) {
    weight *made = &weights[index];
    made->matrices = matrices, made->rows = rows, made->columns = columns;
    uint64_t seed = (uint64_t)index;
    for (int i = 0; i < (matrices ? matrices : 1) * rows * (columns ? columns : 1); i++) {
        const float steps = roundf(random_signed_unit(&seed) * 64);
        made->values[i] = columns ? steps / 256 : 1 + steps / 128;
    }
}

const weight *tiny_llama_weights(tiny_variant variant) {
    const int experts = variant.architecture == QWEN3_MOE ? EXPERTS : 0;
    for (int at = 0; at < TABLE; at += PER_BLOCK) {
        for (int i = 0; i < 3; i++) {
            const int rows = i ? KV_SIZE : Q_SIZE;
            make_weight(at + Q + i, 0, rows, HIDDEN);
            make_weight(at + Q_BIAS + i, 0, variant.architecture == QWEN2 ? rows : 0, 0);
        }
        for (int i = 0; i < 2; i++) {
            make_weight(at + (i ? NORM_2 : NORM_1), 0, HIDDEN, 0);
            make_weight(at + Q_NORM + i, 0, variant.architecture >= QWEN3 ? HEAD_SIZE : 0, 0);
            make_weight(at + GATE + i, experts, INNER, HIDDEN);
        }
        make_weight(at + O, 0, HIDDEN, Q_SIZE);
        make_weight(at + ROUTER, 0, experts, HIDDEN);
        make_weight(at + DOWN, experts, HIDDEN, INNER);
    }
    make_weight(TABLE, 0, VOCABULARY, HIDDEN);
    make_weight(LAST_NORM, 0, HIDDEN, 0);
    make_weight(HEAD, 0, variant.tied ? 0 : VOCABULARY, HIDDEN);
    return weights;
}

static void add_product(double *out, const weight *bank, int matrix, const double *in) {
    const float *values = bank->values + matrix * bank->rows * bank->columns;
    for (int row = 0; row < bank->rows; row++)
        for (int column = 0; column < bank->columns; column++)
            out[row] += values[row * bank->columns + column] * in[column];
}

static void normalise(double *out, const weight *scales, const double *x) {
    double squares = 0;
    for (int i = 0; i < scales->rows; i++)
        squares += x[i] * x[i];
    for (int i = 0; i < scales->rows; i++)
        out[i] = x[i] / sqrt(squares / scales->rows + 1e-3) * scales->values[i];
}

double tiny_llama_frequency(int pair, bool llama3) {
    const double plain = 1 / pow(500, 2.0 * pair / HEAD_SIZE), wavelength = 2 * M_PI / plain;
    if (!llama3 || wavelength < 64 / 4.0)
        return plain;
    const double smooth = wavelength > 64 ? 0 : (64 / wavelength - 1) / (4 - 1);
    return (1 - smooth) * plain / 8 + smooth * plain;
}

/* `part` is Q, K or V. */
static void project(double *out, const weight *block, int part, const double *in, int position,
                    bool llama3) {
    const weight *bias = &block[Q_BIAS + part - Q];
    for (int i = 0; i < block[part].rows; i++)
        out[i] = bias->rows ? bias->values[i] : 0;
    add_product(out, &block[part], 0, in);
    for (double *head = out; part != V && head < out + block[part].rows; head += HEAD_SIZE) {
        normalise(head, &block[Q_NORM + part - Q], head);
        for (int i = 0; i < HEAD_SIZE / 2; i++) {
            const double angle = position * tiny_llama_frequency(i, llama3);
            const double a = head[i], b = head[i + HEAD_SIZE / 2];
            head[i] = a * cos(angle) - b * sin(angle);
            head[i + HEAD_SIZE / 2] = b * cos(angle) + a * sin(angle);
        }
    }
}

typedef struct cached {
    double key[KV_SIZE], value[KV_SIZE];
} cached;

static void attend(double *out, const double *query, const cached *cache, int count) {
    for (int head = 0; head < HEADS; head++) {
        const int own = head * HEAD_SIZE, shared = head * KV_HEADS / HEADS * HEAD_SIZE;
        double total = 0;
        for (int at = 0; at < count; at++) {
            double score = 0;
            for (int i = 0; i < HEAD_SIZE; i++)
                score += query[own + i] * cache[at].key[shared + i];
            const double share = exp(score / sqrt(HEAD_SIZE));
            total += share;
            for (int i = 0; i < HEAD_SIZE; i++)
                out[own + i] += share * cache[at].value[shared + i];
        }
        for (int i = 0; i < HEAD_SIZE; i++)
            out[own + i] /= total;
    }
}

static void add_mlp(double *x, const weight *block, int expert, double share, const double *in) {
    double gate[INNER] = {0}, up[INNER] = {0};
    add_product(gate, &block[GATE], expert, in);
    add_product(up, &block[UP], expert, in);
    for (int i = 0; i < INNER; i++)
        up[i] *= share * gate[i] / (1 + exp(-gate[i]));
    add_product(x, &block[DOWN], expert, up);
}

/* All but the least likely are chosen. */
static void add_experts(double *x, const weight *block, const double *in) {
    _Static_assert(CHOSEN == EXPERTS - 1, "one expert is left out");
    double logits[EXPERTS] = {0}, total = 0;
    add_product(logits, &block[ROUTER], 0, in);
    int least = 0;
    for (int e = 0; e < EXPERTS; e++) {
        least = logits[e] < logits[least] ? e : least;
        total += exp(logits[e]);
    }
    for (int e = 0; e < EXPERTS; e++)
        if (e != least)
            add_mlp(x, block, e, exp(logits[e]) / (total - exp(logits[least])), in);
}

static void run_block(double *x, const weight *block, cached *cache, int position, bool llama3) {
    double normed[HIDDEN] = {0}, query[Q_SIZE] = {0}, attended[Q_SIZE] = {0};
    normalise(normed, &block[NORM_1], x);
    project(query, block, Q, normed, position, llama3);
    project(cache[position].key, block, K, normed, position, llama3);
    project(cache[position].value, block, V, normed, position, llama3);
    attend(attended, query, cache, position + 1);
    add_product(x, &block[O], 0, attended);
    normalise(normed, &block[NORM_2], x);
    if (block[ROUTER].rows)
        add_experts(x, block, normed);
    else
        add_mlp(x, block, 0, 1, normed);
}

void tiny_llama_logits(tiny_variant variant, const int *tokens, int count,
                       double (*logits)[VOCABULARY]) {
    static cached caches[BLOCKS][MAX_POSITIONS];
    tiny_llama_weights(variant);
    memset(logits, 0, (size_t)count * sizeof *logits);
    for (int position = 0; position < count; position++) {
        double x[HIDDEN], normed[HIDDEN];
        for (int i = 0; i < HIDDEN; i++)
            x[i] = weights[TABLE].values[tokens[position] * HIDDEN + i];
        for (int block = 0; block < BLOCKS; block++)
            run_block(x, &weights[block * PER_BLOCK], caches[block], position, variant.llama3_rope);
        normalise(normed, &weights[LAST_NORM], x);
        add_product(logits[position], &weights[variant.tied ? TABLE : HEAD], 0, normed);
    }
}
