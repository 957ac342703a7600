/* Attention and the DeltaNet recurrence. A lane is one output, summed in ascending order. */

enum { QUERIES = LANES == 8 ? 6 : 4 }; /* of a tile: as many as the registers hold */
enum { PREFETCH_BYTES = 3072 };

/* out[r] += sum over i < count of factors[r][i] * strip[i], for a strip of 16 halves a step. */
INLINE void weigh_tile(int rows, float *const *out, int out_at, bool fresh,
                       const float *const *factors, int from, const uint16_t *strip, int count) {
    vf sums[QUERIES][STRIP_VECTORS] = {{{0}}};
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int j = 0; j < STRIP_VECTORS; j++)
        if (!fresh) sums[r][j] = v_load(out[r] + out_at + j * LANES);
    for (int i = 0; i < count; i++, strip += SD_STRIP) {
        vf v[STRIP_VECTORS];
        prefetch(strip, PREFETCH_BYTES, 1);
        UNROLL for (int j = 0; j < STRIP_VECTORS; j++) v[j] = v_load_halves(strip + j * LANES);
        UNROLL for (int r = 0; r < rows; r++) {
            const vf factor = v_splat(factors[r][from + i]);
            UNROLL for (int j = 0; j < STRIP_VECTORS; j++) sums[r][j] =
                v_fma(factor, v[j], sums[r][j]);
        }
    }
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int j = 0; j < STRIP_VECTORS; j++)
        v_store(out[r] + out_at + j * LANES, sums[r][j]);
}

static void weigh(int rows, float *const *out, int out_at, bool fresh, const float *const *factors,
                  int from, const uint16_t *strip, int count) {
    for (int r = 0; r < rows;) {
        const int left = rows - r;
#define TILE(size) (weigh_tile(size, out + r, out_at, fresh, factors + r, from, strip, count), size)
        r += left >= QUERIES && left != 8 ? TILE(QUERIES)
             : left >= 4                  ? TILE(4)
             : left >= 2                  ? TILE(2)
                                          : TILE(1);
    }
}

/* Scores to exp(score - peak). Those from the query's count up to `width` become 0. */
static void soften(sd_query *query, float *scores, int width, float scale) {
    for (int i = query->count; i < width; i++) scores[i] = -INFINITY;
    vf peaks = v_splat(-INFINITY), sums[STRIP_VECTORS] = {{0}};
    for (int i = 0; i < width; i += LANES) {
        vf v = v_load(scores + i);
        peaks = v_select(v > peaks, v, peaks);
    }
    float peak = peaks[0];
    UNROLL for (int lane = 1; lane < LANES; lane++) peak = peaks[lane] > peak ? peaks[lane] : peak;
    for (int i = 0; i < width; i += SD_STRIP) {
        UNROLL for (int j = 0; j < STRIP_VECTORS; j++) {
            vf v = v_exp((v_load(scores + i + j * LANES) - peak) * scale);
            v_store(scores + i + j * LANES, v);
            sums[j] += v;
        }
    }
    query->peak = peak * scale;
    query->sum = strip_sum(sums);
}

static void attend(const sd_segment *segment, sd_query *queries, int count, float *scores) {
    const float *query[SD_BATCH];
    float *score[SD_BATCH], *weighted[SD_BATCH];
    int longest = 0;
    for (int r = 0; r < count; r++) {
        query[r] = queries[r].query;
        score[r] = scores + r * SD_SEGMENT;
        weighted[r] = queries[r].weighted;
        if (queries[r].count > longest) longest = queries[r].count;
    }
    const int width = (longest + SD_STRIP - 1) / SD_STRIP * SD_STRIP, dim = segment->dim;
    for (int at = 0; at < width; at += SD_STRIP)
        weigh(count, score, at, true, query, 0, segment->keys[at / SD_PAGE] + at % SD_PAGE * dim,
              dim);
    for (int r = 0; r < count; r++) soften(&queries[r], score[r], width, segment->scale);
    for (int at = 0; at < longest; at += SD_PAGE)
        for (int d = 0; d < dim; d += SD_STRIP)
            weigh(count, weighted, d, at == 0, (const float *const *)score, at,
                  segment->values[at / SD_PAGE] + d * SD_PAGE,
                  longest - at < SD_PAGE ? longest - at : SD_PAGE);
}

/* For each token: d = beta (v - decay S^T k); S = decay S + k d^T; out = S^T q. A strip of the
 * state stays in the nearest cache for the whole run, and the pass that updates it for one token
 * also takes S^T k for the next. */
static void delta(const sd_delta *run) {
    const int keys = run->key_dim;
    for (int column = 0; column < run->value_dim; column += SD_STRIP) {
        float *state = run->state + column * keys;
        vf recalled[STRIP_VECTORS] = {{0}};
        for (int i = 0; i < keys; i++) {
            UNROLL for (int j = 0; j < STRIP_VECTORS; j++) recalled[j] =
                v_fma(v_splat(run->k[i]), v_load(state + i * SD_STRIP + j * LANES), recalled[j]);
        }
        for (int t = 0; t < run->tokens; t++) {
            const float *q = run->q + t * keys, *k = run->k + t * keys;
            const float *next = t + 1 < run->tokens ? k + keys : k;
            float *v = run->v + t * run->value_dim + column;
            const vf decay = v_splat(run->decay[t]);
            vf change[STRIP_VECTORS], out[STRIP_VECTORS] = {{0}};
            UNROLL for (int j = 0; j < STRIP_VECTORS; j++) {
                change[j] = (v_load(v + j * LANES) - decay * recalled[j]) * run->beta[t];
                recalled[j] = (vf){0};
            }
            for (int i = 0; i < keys; i++) {
                const vf qi = v_splat(q[i]), ki = v_splat(k[i]), next_ki = v_splat(next[i]);
                prefetch(state + i * SD_STRIP, (size_t)keys * SD_STRIP * sizeof *state, 1);
                UNROLL for (int j = 0; j < STRIP_VECTORS; j++) {
                    float *cell = state + i * SD_STRIP + j * LANES;
                    const vf s = v_fma(ki, change[j], decay * v_load(cell));
                    v_store(cell, s);
                    out[j] = v_fma(qi, s, out[j]);
                    recalled[j] = v_fma(next_ki, s, recalled[j]);
                }
            }
            UNROLL for (int j = 0; j < STRIP_VECTORS; j++) v_store(v + j * LANES, out[j]);
        }
    }
}
