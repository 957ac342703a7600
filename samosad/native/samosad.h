/* The engine's whole interface. engine.py documents each call; blueprint.py each field.
 * The engine parses no files, never aborts and never calls back. */
#ifndef SAMOSAD_H
#define SAMOSAD_H

#include <stdint.h>

enum { SD_OK, SD_FAILED, SD_CANCELLED };

typedef struct {
    int32_t file, type, rows, cols; /* no rows: the layer has no such tensor */
    int64_t offset, stride;
} sd_tensor;

enum {
    SD_MIXER_NORM, SD_FFN_NORM,
    SD_Q, SD_K, SD_V, SD_O, SD_Q_BIAS, SD_K_BIAS, SD_V_BIAS, SD_Q_NORM, SD_K_NORM,
    SD_DELTA_QKV, SD_DELTA_GATE, SD_DELTA_ALPHA, SD_DELTA_BETA, SD_DELTA_CONV, SD_DELTA_A,
    SD_DELTA_DT_BIAS, SD_DELTA_NORM, SD_DELTA_OUT,
    SD_GATE, SD_UP, SD_DOWN, SD_SHARED_ROUTER,
    SD_ROUTER, SD_EXPERT_GATE, SD_EXPERT_UP, SD_EXPERT_DOWN,
    SD_ROLES
};

typedef struct {
    int32_t file_count, layer_count;
    const char *const *files;
    const sd_tensor *layers; /* layer_count x SD_ROLES */
    sd_tensor embedding, output_norm, output, rope_divisors;
    int32_t heads, kv_heads, head_dim, rope_dims, rope_adjacent, attention_gated;
    int32_t delta_key_heads, delta_value_heads, delta_key_dim, delta_value_dim;
    int32_t experts_used;
    float norm_eps, attention_scale, rope_base, rope_magnitude;
    float embedding_scale, residual_scale, logit_divisor;
} sd_blueprint;

typedef struct {
    int64_t dense, scratch, cache_min, cache_max, page, state, weights_per_token;
} sd_footprint;

typedef struct {
    int64_t progress, layers_done, cache_bytes, hits, misses, bytes_read, stall_nanoseconds;
} sd_stats;

typedef struct {
    const int32_t *tokens;
    int32_t count, position;
    void *const *pages;
    const void *state_in;
    void *state_out;
    int32_t mark_count;
    const int32_t *marks; /* ascending counts of this call's tokens, each above 0 and below count */
    void *const *mark_states;
    int32_t logit_rows;
    float *logits; /* logit_rows x the vocabulary rounded up to 16 */
    const int32_t *cancel;
} sd_step;

typedef struct sd_engine sd_engine;

/* NULL only when memory runs out. If sd_error is not empty, the engine can only be freed. */
sd_engine *sd_create(const sd_blueprint *blueprint, const char *kernels, int threads, int chunk);
void sd_free(sd_engine *engine);
const char *sd_error(const sd_engine *engine);
sd_footprint sd_get_footprint(const sd_engine *engine);

int sd_load(sd_engine *engine, const int32_t *cancel);
int sd_forward(sd_engine *engine, const sd_step *step);
/* `experts` holds layer * experts a layer + expert. */
int sd_warm(sd_engine *engine, const int32_t *experts, int count, const int32_t *cancel);
/* Bytes a second at which the engine's threads can read its dense weights. */
double sd_ram_bandwidth(sd_engine *engine);

/* Copies the first `tokens` positions of a KV page, and zeroes the rest. */
void sd_copy_page(const sd_engine *engine, const void *source, void *target, int tokens);
/* Has the C library return the free part of its heap to the system. */
void sd_trim_heap(void);
/* Has threads that start later share one heap: what each frees in its own is seldom returned. */
void sd_share_heap(void);

/* These three may be called from any thread at any time. */
void sd_set_cache_budget(sd_engine *engine, int64_t bytes);
sd_stats sd_get_stats(const sd_engine *engine);
void sd_resident_experts(const sd_engine *engine, uint8_t *layers_by_experts);

/* The sets that this CPU runs, best first; NULL past the last. */
const char *sd_kernel_set(int rank);
/* A hash of what every kernel of the set makes of one fixed input; 0 if it could not run. */
uint64_t sd_kernels_fingerprint(const char *kernels);
/* One product, from weights as a file has them. y is tokens x rows rounded up to 16. */
int sd_multiply(const char *kernels, int type, const uint8_t *weights, int rows, int cols,
                const float *x, int tokens, float *y);

#endif
