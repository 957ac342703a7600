/* The parts of the vector layer that need no special instruction. */

INLINE void v_finish(vi *v) { (void)v; }

INLINE vf v_splat(float x) { return x - (vf){0}; }

INLINE vu v_splat_word(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return word + (vu){0};
}

INLINE vu gather_words(const uint32_t *table, size_t words, const uint16_t *index) {
    uint32_t entries[LANES];
    UNROLL for (int lane = 0; lane < LANES; lane++) entries[lane] = table[words * index[2 * lane]];
    return v_words(entries);
}

INLINE vu v_gather(const uint32_t *table, const uint16_t *index) {
    return gather_words(table, 1, index);
}

INLINE void v_gather2(const uint32_t *table, const uint16_t *index, vu *first, vu *second) {
    *first = gather_words(table, 2, index);
    *second = gather_words(table + 1, 2, index);
}

INLINE vu v_negate(vu bytes, vu signs, int nibble) {
    vu ones = (((signs >> 4 * nibble) & 15) * 0x00204081u) & 0x01010101u;
    return (vu)((vb)(bytes ^ (ones * 255)) + (vb)ones);
}

INLINE vi v_scale(vu bytes, int at) { return (vi)(bytes << (24 - 8 * at)) >> 24; }

INLINE vu v_pair(vu bytes, int at) {
    return ((vu)v_scale(bytes, at) & 0xffff) | ((vu)v_scale(bytes, at + 1) << 16);
}

INLINE vi v_widen(vi total, vi part, vi scale) { return total + part * scale; }

INLINE vi v_dot16(vi sum, vu a, vu b) {
    return sum + ((vi)(a << 16) >> 16) * ((vi)(b << 16) >> 16) + ((vi)a >> 16) * ((vi)b >> 16);
}
