/* The vector layer for 256-bit x86. With DOT_UNSIGNED, DPBUSD names the VNNI instruction. */
#define LANES 8
#include "vector.h"

#define M(v) ((__m256i)(v))

/* Keeps the compiler from regrouping a chain of sums, which would spill every product. */
#ifdef SD_EMULATE
#define PIN(v) (void)(v)
INLINE void v_finish(vi *v) { (void)v; }
#else
#define PIN(v) __asm__("" : "+v"(v))
INLINE void v_finish(vi *v) { __asm__ volatile("" : "+v"(*v) : : "memory"); }
#endif

INLINE vf v_splat(float x) { return (vf)_mm256_set1_ps(x); }

INLINE vu v_splat_word(const void *from) {
    float word;
    memcpy(&word, from, sizeof word);
    vf v = v_splat(word);
    PIN(v); /* as a float this is a plain load; as an integer it takes a shuffle unit on Zen */
    return (vu)v;
}

INLINE vf v_fma(vf a, vf b, vf c) { return (vf)_mm256_fmadd_ps((__m256)a, (__m256)b, (__m256)c); }

INLINE __m128i load128(const void *from) {
    __m128i v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE vf v_half(vu v) {
    __m256i low = M(v & 0xffff);
    return (vf)_mm256_cvtph_ps(
        _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

INLINE vf v_load_halves(const void *from) { return (vf)_mm256_cvtph_ps(load128(from)); }

INLINE void v_store_halves(uint16_t *to, vf v) {
    __m128i halves = _mm256_cvtps_ph((__m256)v, _MM_FROUND_TO_NEAREST_INT);
    memcpy(to, &halves, sizeof halves);
}

INLINE vu v_lookup(const uint8_t *table, vu index) {
    return (vu)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load128(table)), M(index));
}

/* Loads and blends: the gather instruction is slower on Zen and on patched Intel cores. */
INLINE vu v_gather(const uint32_t *table, const volatile uint16_t *index) {
#define ENTRY(lane) M(v_splat_word(table + index[2 * (lane)]))
#define TWO(lane) _mm256_blend_epi32(ENTRY(lane), ENTRY(lane + 1), 0xaa)
#define FOUR(lane) _mm256_blend_epi32(TWO(lane), TWO(lane + 2), 0xcc)
    return (vu)_mm256_blend_epi32(FOUR(0), FOUR(4), 0xf0);
}

INLINE __m256 splat_entry(const uint32_t *table, size_t index) {
    double entry;
    memcpy(&entry, table + 2 * index, sizeof entry);
    return (__m256)_mm256_set1_pd(entry);
}

INLINE void v_gather2(const uint32_t *table, const volatile uint16_t *index, vu *first, vu *second) {
#define WIDE_ENTRY(lane) splat_entry(table, index[2 * (lane)])
#define PAIR(lane) _mm256_blend_ps(WIDE_ENTRY(lane), WIDE_ENTRY(lane + 1), 0xcc)
    __m256 a = _mm256_blend_ps(PAIR(0), PAIR(4), 0xf0), b = _mm256_blend_ps(PAIR(2), PAIR(6), 0xf0);
    *first = (vu)_mm256_shuffle_ps(a, b, 0x88);
    *second = (vu)_mm256_shuffle_ps(a, b, 0xdd);
}

/* Rearranges the bytes inside every lane by the four indices in `order`. */
INLINE __m256i reorder(vu bytes, uint32_t order) {
    const vu starts = {0, 4, 8, 12, 0, 4, 8, 12};
    return _mm256_shuffle_epi8(M(bytes), M(starts * 0x01010101u + order));
}

/* Each byte keeps its own sign bit, and an addition carries that bit to the top. */
INLINE vu v_negate(vu bytes, vu signs, int nibble) {
    vu spread = (vu)reorder(signs, 0x01010101u * (uint32_t)(nibble / 2));
    vu sign = nibble % 2 ? (spread & 0x80402010u) + 0x01406070u
                         : (spread & 0x08040201u) + 0x787c7e7fu;
    return (vu)_mm256_sign_epi8(M(bytes), M(sign));
}

INLINE vu v_pair(vu bytes, int at) {
    return (vu)_mm256_srai_epi16(reorder(bytes, 0x01010000u + 0x01010101u * (uint32_t)at), 8);
}

INLINE vi v_dot16(vi sum, vu a, vu b) { return sum + (vi)_mm256_madd_epi16(M(a), M(b)); }

#if DOT == DOT_NARROW
INLINE vi v_scale(vu bytes, int at) {
    return (vi)_mm256_srai_epi16(reorder(bytes, 0x01010101u * (uint32_t)at), 8);
}

INLINE vi v_dot(vi sum, vu w, vu x, bool first) {
    __m256i products = _mm256_maddubs_epi16(M(w), M(x));
    sum = (vi)(first ? products : _mm256_add_epi16(M(sum), products));
    PIN(sum);
    return sum;
}

INLINE vi v_dot_signed(vi sum, vu w, vu x, bool first) {
    return v_dot(sum, (vu)_mm256_abs_epi8(M(w)), (vu)_mm256_sign_epi8(M(x), M(w)), first);
}

INLINE vi v_widen(vi total, vi part, vi scale) {
    total = v_dot16(total, (vu)part, (vu)scale);
    PIN(total);
    return total;
}

/* Bytes 0 and 2, and 1 and 3, of each lane as 16-bit values. */
INLINE void v_split(vu bytes, vu *even, vu *odd) {
    *even = (vu)_mm256_srai_epi16(_mm256_slli_epi16(M(bytes), 8), 8);
    *odd = (vu)_mm256_srai_epi16(M(bytes), 8);
}

INLINE vi v_dot_split(vi sum, vu w, vu x, bool first) {
    sum = v_dot16(first ? (vi){0} : sum, w, x);
    PIN(sum);
    return sum;
}
#else
INLINE vi v_scale(vu bytes, int at) { return (vi)(bytes << (24 - 8 * at)) >> 24; }

INLINE vi v_dot(vi sum, vu w, vu x, bool first) {
    return (vi)DPBUSD(M(first ? (vi){0} : sum), M(w), M(x));
}

INLINE vi v_widen(vi total, vi part, vi scale) { return total + part * scale; }
#endif

INLINE void v_interleave(uint8_t *to, const uint8_t *from, size_t row_bytes) {
    __m256i row[4];
    UNROLL for (size_t r = 0; r < 4; r++) row[r] =
        _mm256_inserti128_si256(_mm256_castsi128_si256(load128(from + r * row_bytes)),
                                load128(from + (r + 4) * row_bytes), 1);
    __m256i a = _mm256_unpacklo_epi32(row[0], row[1]), b = _mm256_unpacklo_epi32(row[2], row[3]);
    __m256i c = _mm256_unpackhi_epi32(row[0], row[1]), d = _mm256_unpackhi_epi32(row[2], row[3]);
    __m256i word[4] = {_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b),
                       _mm256_unpacklo_epi64(c, d), _mm256_unpackhi_epi64(c, d)};
    UNROLL for (size_t i = 0; i < 4; i++) _mm256_storeu_si256((void *)(to + 32 * i), word[i]);
}
