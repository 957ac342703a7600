/* The thin vector layer. A kernel set defines LANES, includes this, and then supplies:
 *
 *   v_splat, v_splat_word   one float, or one 32-bit word from memory, in every lane
 *   v_fma                   a * b + c, rounded once
 *   v_half                  the low 16 bits of each lane as a half
 *   v_load_halves, v_store_halves
 *   v_lookup                each byte, below 16, through a table
 *   v_gather, v_gather2     table entries of one or two words, by every other 16-bit index
 *   v_negate                negates the 4 bytes of a lane by 4 bits of another
 *   v_scale, v_pair         signed bytes of a lane as v_widen's scale, or as two 16-bit values
 *   v_dot, v_widen          sums of 4 byte products in a lane; then total + scale * that sum
 *   v_dot16                 adds a lane's two 16-bit products
 *   v_finish                asks that no later work be scheduled before a value is ready
 *   v_interleave            4 words of each of LANES rows, word by word
 *
 * and says through DOT how far its byte products go. Plain arithmetic is the compiler's. */
#include <string.h>

#include "kernels.h"

#define DOT_SIGNED 0   /* any signed byte times any other, summed in 32 bits */
#define DOT_UNSIGNED 1 /* unsigned times signed, summed in 32 bits */
#define DOT_NARROW 2   /* unsigned times signed, summed in two halves of 16 bits */

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef uint8_t vb __attribute__((vector_size(4 * LANES)));

#define INLINE static inline __attribute__((always_inline))
#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#define ROLLED PRAGMA(GCC unroll 1)
#ifdef SD_SMALL_CODE /* for builds under sanitizers or emulation, which unrolling makes slow */
#define UNROLL
#elif defined(__clang__)
#define UNROLL PRAGMA(unroll)
#else
#define UNROLL PRAGMA(GCC unroll 16)
#endif

INLINE vu v_words(const void *from) {
    vu v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE vf v_load(const float *from) { return (vf)v_words(from); }
INLINE void v_store(float *to, vf v) { memcpy(to, &v, sizeof v); }
INLINE vf v_float(vi v) { return __builtin_convertvector(v, vf); }
INLINE vf v_select(vi mask, vf yes, vf no) { return (vf)((mask & (vi)yes) | (~mask & (vi)no)); }
INLINE vu v_add_bytes(vu v, uint8_t amount) { return (vu)((vb)v + amount); }

/* `base + ahead` may lie outside any object: a prefetch never faults. */
INLINE void prefetch(const void *base, size_t ahead, int bytes) {
    UNROLL for (int i = 0; i < bytes; i += 64)
        __builtin_prefetch((const void *)((uintptr_t)base + ahead + (size_t)i));
}
