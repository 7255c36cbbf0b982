/* The typed calls: families of types, times operations, times the forms that each comes in.
 * Every one forwards to a function on bytes, in the device headers or in the host library. */
#ifndef WEFT_NVSHMEM_FAMILIES_H
#define WEFT_NVSHMEM_FAMILIES_H

#include "codes.h"
#include "constants.h"

/* Forms. WEFT_NV_BOTH is for calls that the host and one thread of a kernel make under the same name. */

#ifdef WEFT_NV_DEVICE_CODE
#define WEFT_NV_IF_DEVICE(...) __VA_ARGS__
#define WEFT_NV_DEVICE static __device__ __forceinline__
#define WEFT_NV_BOTH static __host__ __device__ __forceinline__
#else
#define WEFT_NV_IF_DEVICE(...)
#define WEFT_NV_BOTH WEFT_NV_HOST
#endif

#ifdef __CUDACC_RTC__
#define WEFT_NV_IF_HOST(...)
#undef WEFT_NV_BOTH
#define WEFT_NV_BOTH WEFT_NV_DEVICE
#else
#define WEFT_NV_IF_HOST(...) __VA_ARGS__
#endif

#if defined(WEFT_NV_DEVICE_CODE) && defined(__CUDA_ARCH__)
#define WEFT_NV_EITHER(device, host) device
#else
#define WEFT_NV_EITHER(device, host) host
#endif

#define WEFT_NV_IN(SCOPE, op, element, ...) weft_nvshmem::op<weft_nvshmem::SCOPE, element>(__func__, __VA_ARGS__)
#define WEFT_NV_ON(stream, op, element, ...) weft_nvshmem_##op(__func__, stream, element, __VA_ARGS__)
#define WEFT_NV_DO(MODE, ...) WEFT_NV_EITHER(WEFT_NV_IN(Thread, __VA_ARGS__), WEFT_NV_ON(WEFT_NV_##MODE, __VA_ARGS__))
#define WEFT_NV_QUEUE(...) WEFT_NV_ON(weft_nvshmem_stream(stream), __VA_ARGS__)

#define WEFT_NV_LIST(...) __VA_ARGS__
#define WEFT_NV_GIVE_void
#define WEFT_NV_GIVE_int return

/* Defines a call for the host or a thread, for a warp, for a block, and on a stream. */
#define WEFT_NV_FORMS(Result, name, MODE, parameters, ...)                                                       \
    WEFT_NV_BOTH Result nvshmem_##name parameters { WEFT_NV_GIVE_##Result WEFT_NV_DO(MODE, __VA_ARGS__); }        \
    WEFT_NV_IF_DEVICE(                                                                                           \
        WEFT_NV_DEVICE Result nvshmemx_##name##_warp parameters { return WEFT_NV_IN(Warp, __VA_ARGS__); }         \
        WEFT_NV_DEVICE Result nvshmemx_##name##_block parameters { return WEFT_NV_IN(Block, __VA_ARGS__); })      \
    WEFT_NV_IF_HOST(WEFT_NV_HOST Result nvshmemx_##name##_on_stream(WEFT_NV_LIST parameters, cudaStream_t stream) { \
        WEFT_NV_GIVE_##Result WEFT_NV_QUEUE(__VA_ARGS__);                                                        \
    })

/* Families of types. Each entry is X(name, type, what kind of number it is). */

#ifdef __cplusplus
#define WEFT_NV_HALVES(X) X(half, __half, WEFT_NV_FLOAT) X(bfloat16, __nv_bfloat16, WEFT_NV_BRAIN)
#else
#define WEFT_NV_HALVES(X)
#endif
#define WEFT_NV_REALS(X) X(float, float, WEFT_NV_FLOAT) X(double, double, WEFT_NV_FLOAT)
#define WEFT_NV_BITWISE_ATOMICS(X)                                                                            \
    X(uint, unsigned int, 0) X(ulong, unsigned long, 0) X(ulonglong, unsigned long long, 0) X(uint32, uint32_t, 0) \
    X(uint64, uint64_t, 0) X(int32, int32_t, WEFT_NV_SIGNED) X(int64, int64_t, WEFT_NV_SIGNED)
#define WEFT_NV_WIDE_INTEGERS(X)                                                                           \
    WEFT_NV_BITWISE_ATOMICS(X) X(size, size_t, 0) X(int, int, WEFT_NV_SIGNED) X(long, long, WEFT_NV_SIGNED) \
    X(longlong, long long, WEFT_NV_SIGNED) X(ptrdiff, ptrdiff_t, WEFT_NV_SIGNED)
#define WEFT_NV_WAITABLES(X) WEFT_NV_WIDE_INTEGERS(X) X(short, short, WEFT_NV_SIGNED) X(ushort, unsigned short, 0)
#define WEFT_NV_INTEGERS(X)                                                                                    \
    WEFT_NV_WAITABLES(X) X(char, char, ((char)-1 < (char)1 ? WEFT_NV_SIGNED : 0)) X(schar, signed char, WEFT_NV_SIGNED) \
    X(uchar, unsigned char, 0) X(int8, int8_t, WEFT_NV_SIGNED) X(int16, int16_t, WEFT_NV_SIGNED)                \
    X(uint8, uint8_t, 0) X(uint16, uint16_t, 0)
#define WEFT_NV_NUMBERS(X) WEFT_NV_INTEGERS(X) WEFT_NV_REALS(X) WEFT_NV_HALVES(X)

/* Queries */

WEFT_NV_BOTH int nvshmem_team_my_pe(nvshmem_team_t team) {
    return WEFT_NV_EITHER(weft_nvshmem::team_my_pe, weft_nvshmem_team_my_pe)(team);
}
WEFT_NV_BOTH int nvshmem_team_n_pes(nvshmem_team_t team) {
    return WEFT_NV_EITHER(weft_nvshmem::team_n_pes, weft_nvshmem_team_n_pes)(team);
}
WEFT_NV_BOTH int nvshmem_team_translate_pe(nvshmem_team_t from, int pe, nvshmem_team_t to) {
    return WEFT_NV_EITHER(weft_nvshmem::team_translate_pe, weft_nvshmem_team_translate_pe)(from, pe, to);
}
WEFT_NV_BOTH int nvshmem_my_pe(void) { return WEFT_NV_EITHER(weft_nvshmem_state.me, weft_nvshmem_team_my_pe(0)); }
WEFT_NV_BOTH int nvshmem_n_pes(void) { return WEFT_NV_EITHER(weft_nvshmem_state.size, weft_nvshmem_team_n_pes(0)); }
WEFT_NV_BOTH void *nvshmem_ptr(const void *address, int pe) {
    return WEFT_NV_EITHER(weft_nvshmem::pointer, weft_nvshmem_pointer)(address, pe);
}
/* Null says that there is no multicast address, as on hardware without one. */
WEFT_NV_BOTH void *nvshmemx_mc_ptr(nvshmem_team_t team, const void *address) {
    (void)team, (void)address;
    return 0;
}
WEFT_NV_BOTH void nvshmem_info_get_version(int *major, int *minor) {
    *major = NVSHMEM_MAJOR_VERSION, *minor = NVSHMEM_MINOR_VERSION;
}
WEFT_NV_BOTH void nvshmem_info_get_name(char *name) { memcpy(name, NVSHMEM_VENDOR_STRING, sizeof NVSHMEM_VENDOR_STRING); }
WEFT_NV_BOTH void nvshmemx_vendor_get_version_info(int *major, int *minor, int *patch) {
    *major = NVSHMEM_VENDOR_MAJOR_VERSION, *minor = NVSHMEM_VENDOR_MINOR_VERSION, *patch = NVSHMEM_VENDOR_PATCH_VERSION;
}
WEFT_NV_BOTH void nvshmem_global_exit(int status) {
    WEFT_NV_EITHER(weft_nvshmem::stop(weft_nvshmem::EXIT, "", status, 0), weft_nvshmem_exit(status));
}

/* Puts and gets */

#define WEFT_NV_CONTIGUOUS(put_name, get_name, nbi, MODE, T, size)                                                   \
    WEFT_NV_FORMS(void, put_name##nbi, MODE, (T *dest, const T *source, size_t count, int pe), put, size, dest, source, count, pe) \
    WEFT_NV_FORMS(void, get_name##nbi, MODE, (T *dest, const T *source, size_t count, int pe), get, size, dest, source, count, pe) \
    WEFT_NV_FORMS(void, put_name##_signal##nbi, MODE,                                                                \
                  (T *dest, const T *source, size_t count, uint64_t *address, uint64_t value, int op, int pe),        \
                  put_signal, size, dest, source, count, address, value, op, pe)

#define WEFT_NV_STRIDED(name, is_put, T, size)                                                                       \
    WEFT_NV_FORMS(void, name, BLOCKING,                                                                              \
                  (T *dest, const T *source, ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t count, int pe),   \
                  strided, size, is_put, dest, source, dest_stride, source_stride, count, pe)

#define WEFT_NV_TYPED_ACCESS(name, T, kind)                                                                          \
    WEFT_NV_CONTIGUOUS(name##_put, name##_get, , BLOCKING, T, sizeof(T))                                             \
    WEFT_NV_CONTIGUOUS(name##_put, name##_get, _nbi, NBI, T, sizeof(T))                                              \
    WEFT_NV_STRIDED(name##_iput, 1, T, sizeof(T))                                                                    \
    WEFT_NV_STRIDED(name##_iget, 0, T, sizeof(T))                                                                    \
    WEFT_NV_BOTH void nvshmem_##name##_p(T *dest, T value, int pe) { WEFT_NV_DO(NBI, p, sizeof(T), dest, &value, pe); } \
    WEFT_NV_BOTH T nvshmem_##name##_g(const T *source, int pe) {                                                     \
        T value;                                                                                                     \
        WEFT_NV_DO(BLOCKING, g, sizeof(T), &value, source, pe);                                                      \
        return value;                                                                                                \
    }                                                                                                                \
    WEFT_NV_IF_HOST(                                                                                                 \
        WEFT_NV_HOST void nvshmemx_##name##_p_on_stream(T *dest, T value, int pe, cudaStream_t stream) {             \
            WEFT_NV_QUEUE(p, sizeof(T), dest, &value, pe);                                                           \
        }                                                                                                            \
        WEFT_NV_HOST T nvshmemx_##name##_g_on_stream(const T *source, int pe, cudaStream_t stream) {                 \
            T value;                                                                                                 \
            WEFT_NV_QUEUE(g, sizeof(T), &value, source, pe);                                                         \
            return value;                                                                                            \
        })
WEFT_NV_NUMBERS(WEFT_NV_TYPED_ACCESS)

#define WEFT_NV_SIZED_ACCESS(bits)                                         \
    WEFT_NV_CONTIGUOUS(put##bits, get##bits, , BLOCKING, void, bits / 8)   \
    WEFT_NV_CONTIGUOUS(put##bits, get##bits, _nbi, NBI, void, bits / 8)    \
    WEFT_NV_STRIDED(iput##bits, 1, void, bits / 8)                         \
    WEFT_NV_STRIDED(iget##bits, 0, void, bits / 8)
WEFT_NV_SIZED_ACCESS(8)
WEFT_NV_SIZED_ACCESS(16)
WEFT_NV_SIZED_ACCESS(32)
WEFT_NV_SIZED_ACCESS(64)
WEFT_NV_SIZED_ACCESS(128)
WEFT_NV_CONTIGUOUS(putmem, getmem, , BLOCKING, void, 1)
WEFT_NV_CONTIGUOUS(putmem, getmem, _nbi, NBI, void, 1)

/* Atomics */

#define WEFT_NV_ATOMIC(name, T, op, parameters, value, expected)                                           \
    WEFT_NV_BOTH T nvshmem_##name parameters {                                                             \
        T previous;                                                                                        \
        WEFT_NV_DO(BLOCKING, atomic, sizeof(T), WEFT_NV_##op, dest, value, expected, &previous, pe);       \
        return previous;                                                                                   \
    }
#define WEFT_NV_UPDATE(plain, fetching, T, op)                                                             \
    WEFT_NV_ATOMIC(fetching, T, op, (T *dest, T value, int pe), &value, 0)                                 \
    WEFT_NV_BOTH void nvshmem_##plain(T *dest, T value, int pe) {                                          \
        WEFT_NV_DO(NBI, atomic, sizeof(T), WEFT_NV_##op, dest, &value, 0, 0, pe);                          \
    }

#define WEFT_NV_EXCHANGES(name, T, kind)                                                                   \
    WEFT_NV_ATOMIC(name##_atomic_fetch, T, FETCH, (const T *dest, int pe), 0, 0)                           \
    WEFT_NV_UPDATE(name##_atomic_set, name##_atomic_swap, T, SWAP)
WEFT_NV_WIDE_INTEGERS(WEFT_NV_EXCHANGES)
WEFT_NV_REALS(WEFT_NV_EXCHANGES)

#define WEFT_NV_COUNTERS(name, T, kind)                                                                    \
    WEFT_NV_UPDATE(name##_atomic_add, name##_atomic_fetch_add, T, SUM)                                     \
    WEFT_NV_ATOMIC(name##_atomic_compare_swap, T, COMPARE_SWAP, (T *dest, T expected, T value, int pe), &value, &expected) \
    WEFT_NV_BOTH void nvshmem_##name##_atomic_inc(T *dest, int pe) { nvshmem_##name##_atomic_add(dest, 1, pe); } \
    WEFT_NV_BOTH T nvshmem_##name##_atomic_fetch_inc(T *dest, int pe) { return nvshmem_##name##_atomic_fetch_add(dest, 1, pe); }
WEFT_NV_WIDE_INTEGERS(WEFT_NV_COUNTERS)

#define WEFT_NV_MASKS(name, T, kind)                                      \
    WEFT_NV_UPDATE(name##_atomic_and, name##_atomic_fetch_and, T, AND)    \
    WEFT_NV_UPDATE(name##_atomic_or, name##_atomic_fetch_or, T, OR)       \
    WEFT_NV_UPDATE(name##_atomic_xor, name##_atomic_fetch_xor, T, XOR)
WEFT_NV_BITWISE_ATOMICS(WEFT_NV_MASKS)

/* Signals and ordering */

WEFT_NV_BOTH void nvshmemx_signal_op(uint64_t *address, uint64_t value, int op, int pe) {
    WEFT_NV_DO(NBI, signal, 8, address, value, op, pe);
}
WEFT_NV_BOTH uint64_t nvshmem_signal_fetch(const uint64_t *address) {
    return WEFT_NV_EITHER((weft_nvshmem::Watch<uint64_t>{__func__, address, 1, 0, NVSHMEM_CMP_GE, 0, 0}.one()),
                          nvshmem_uint64_g(address, nvshmem_my_pe()));
}
WEFT_NV_BOTH void nvshmem_quiet(void) { WEFT_NV_EITHER(weft_nvshmem::quiet(), weft_nvshmem_quiet(__func__, WEFT_NV_BLOCKING, 0)); }
WEFT_NV_BOTH void nvshmem_fence(void) { WEFT_NV_EITHER(weft_nvshmem::fence(), weft_nvshmem_quiet(__func__, WEFT_NV_NBI, 0)); }

/* Waits and tests */

#define WEFT_NV_WATCH(T, count, status, value, values) weft_nvshmem::Watch<T>{__func__, words, count, status, cmp, value, values}

#define WEFT_NV_WATCH_SETS(name, vector, waits, All, T, wanted, value, values)                                         \
    WEFT_NV_DEVICE All nvshmem_##name##_all##vector(T *words, size_t count, const int *status, int cmp, wanted) {      \
        return (All)WEFT_NV_WATCH(T, count, status, value, values).all(waits);                                         \
    }                                                                                                                  \
    WEFT_NV_DEVICE size_t nvshmem_##name##_any##vector(T *words, size_t count, const int *status, int cmp, wanted) {   \
        return WEFT_NV_WATCH(T, count, status, value, values).any(waits);                                              \
    }                                                                                                                  \
    WEFT_NV_DEVICE size_t nvshmem_##name##_some##vector(T *words, size_t count, size_t *indices, const int *status,    \
                                                        int cmp, wanted) {                                             \
        return WEFT_NV_WATCH(T, count, status, value, values).some(waits, indices);                                    \
    }

#define WEFT_NV_DEVICE_WAITS(name, T, kind)                                                                            \
    WEFT_NV_DEVICE void nvshmem_##name##_wait_until(T *words, int cmp, T value) { WEFT_NV_WATCH(T, 1, 0, value, 0).one(); } \
    WEFT_NV_DEVICE int nvshmem_##name##_test(T *words, int cmp, T value) { return WEFT_NV_WATCH(T, 1, 0, value, 0).all(false); } \
    WEFT_NV_WATCH_SETS(name##_wait_until, , true, void, T, T value, value, 0)                                          \
    WEFT_NV_WATCH_SETS(name##_wait_until, _vector, true, void, T, const T *values, 0, values)                          \
    WEFT_NV_WATCH_SETS(name##_test, , false, int, T, T value, value, 0)                                                \
    WEFT_NV_WATCH_SETS(name##_test, _vector, false, int, T, const T *values, 0, values)

#define WEFT_NV_STREAM_WAITS(name, T, kind)                                                                            \
    WEFT_NV_HOST void nvshmemx_##name##_wait_until_on_stream(T *word, int cmp, T value, cudaStream_t stream) {         \
        WEFT_NV_QUEUE(wait, (int)sizeof(T) | kind, word, 1, NULL, cmp, (uint64_t)value, NULL);                         \
    }                                                                                                                  \
    WEFT_NV_HOST void nvshmemx_##name##_wait_until_all_on_stream(T *words, size_t count, const int *status, int cmp,   \
                                                                 T value, cudaStream_t stream) {                       \
        WEFT_NV_QUEUE(wait, (int)sizeof(T) | kind, words, count, status, cmp, (uint64_t)value, NULL);                  \
    }                                                                                                                  \
    WEFT_NV_HOST void nvshmemx_##name##_wait_until_all_vector_on_stream(T *words, size_t count, const int *status,     \
                                                                        int cmp, const T *values, cudaStream_t stream) { \
        WEFT_NV_QUEUE(wait, (int)sizeof(T) | kind, words, count, status, cmp, 0, values);                              \
    }

/* Collectives */

WEFT_NV_FORMS(int, barrier, BLOCKING, (nvshmem_team_t team), barrier, 0, team, 1)
WEFT_NV_FORMS(int, team_sync, BLOCKING, (nvshmem_team_t team), barrier, 0, team, 0)
#define nvshmem_sync nvshmem_team_sync

#define WEFT_NV_WORLD_BARRIER(name, complete)                                                                     \
    WEFT_NV_BOTH void nvshmem_##name(void) { WEFT_NV_DO(BLOCKING, barrier, 0, NVSHMEM_TEAM_WORLD, complete); }    \
    WEFT_NV_IF_DEVICE(                                                                                            \
        WEFT_NV_DEVICE void nvshmemx_##name##_warp() { WEFT_NV_IN(Warp, barrier, 0, NVSHMEM_TEAM_WORLD, complete); } \
        WEFT_NV_DEVICE void nvshmemx_##name##_block() { WEFT_NV_IN(Block, barrier, 0, NVSHMEM_TEAM_WORLD, complete); }) \
    WEFT_NV_IF_HOST(WEFT_NV_HOST void nvshmemx_##name##_on_stream(cudaStream_t stream) {                          \
        WEFT_NV_QUEUE(barrier, 0, NVSHMEM_TEAM_WORLD, complete);                                                  \
    })
WEFT_NV_WORLD_BARRIER(barrier_all, 1)
WEFT_NV_WORLD_BARRIER(sync_all, 0)

#define WEFT_NV_ARRAYS(T) nvshmem_team_t team, T *dest, const T *source, size_t count

#define WEFT_NV_SPREADS(broadcast, fcollect, alltoall, T, size)                                                       \
    WEFT_NV_FORMS(int, broadcast, BLOCKING, (WEFT_NV_ARRAYS(T), int root), spread, size, WEFT_NV_BROADCAST, team, dest, source, count, root) \
    WEFT_NV_FORMS(int, fcollect, BLOCKING, (WEFT_NV_ARRAYS(T)), spread, size, WEFT_NV_FCOLLECT, team, dest, source, count, 0) \
    WEFT_NV_FORMS(int, alltoall, BLOCKING, (WEFT_NV_ARRAYS(T)), spread, size, WEFT_NV_ALLTOALL, team, dest, source, count, 0)
#define WEFT_NV_TYPED_SPREADS(name, T, kind) WEFT_NV_SPREADS(name##_broadcast, name##_fcollect, name##_alltoall, T, sizeof(T))
WEFT_NV_NUMBERS(WEFT_NV_TYPED_SPREADS)
WEFT_NV_SPREADS(broadcastmem, fcollectmem, alltoallmem, void, 1)

/* The sign goes with the operation, so that signed and unsigned types share their code. */
#define WEFT_NV_REDUCTION(name, scatter, T, kind, op)                                                                 \
    WEFT_NV_FORMS(int, name, BLOCKING, (WEFT_NV_ARRAYS(T)), reduce, ((int)sizeof(T) | (kind & ~(int)WEFT_NV_SIGNED)), \
                  op, scatter, team, dest, source, count)
#define WEFT_NV_REDUCTIONS(name, T, kind, op)          \
    WEFT_NV_REDUCTION(name##_reduce, 0, T, kind, op)   \
    WEFT_NV_REDUCTION(name##_reducescatter, 1, T, kind, op)

#define WEFT_NV_ARITHMETIC(name, T, kind)                                                  \
    WEFT_NV_REDUCTIONS(name##_sum, T, kind, WEFT_NV_SUM)                                   \
    WEFT_NV_REDUCTIONS(name##_prod, T, kind, WEFT_NV_PROD)                                 \
    WEFT_NV_REDUCTIONS(name##_min, T, kind, WEFT_NV_MIN | (kind & (int)WEFT_NV_SIGNED))    \
    WEFT_NV_REDUCTIONS(name##_max, T, kind, WEFT_NV_MAX | (kind & (int)WEFT_NV_SIGNED))
WEFT_NV_NUMBERS(WEFT_NV_ARITHMETIC)

#define WEFT_NV_BITWISE(name, T, kind)                    \
    WEFT_NV_REDUCTIONS(name##_and, T, kind, WEFT_NV_AND)  \
    WEFT_NV_REDUCTIONS(name##_or, T, kind, WEFT_NV_OR)    \
    WEFT_NV_REDUCTIONS(name##_xor, T, kind, WEFT_NV_XOR)
WEFT_NV_INTEGERS(WEFT_NV_BITWISE)

/* Calls that come in one form only */

#ifdef WEFT_NV_DEVICE_CODE
WEFT_NV_WAITABLES(WEFT_NV_DEVICE_WAITS)
WEFT_NV_DEVICE uint64_t nvshmem_signal_wait_until(uint64_t *words, int cmp, uint64_t value) {
    return WEFT_NV_WATCH(uint64_t, 1, 0, value, 0).one();
}
WEFT_NV_DEVICE int nvshmemx_double2_maxloc_reduce_block(WEFT_NV_ARRAYS(double2)) {
    return WEFT_NV_IN(Block, reduce, WEFT_NV_FLOAT | 16, WEFT_NV_MAX, 0, team, dest, source, count);
}
#endif

#ifndef __CUDACC_RTC__
WEFT_NV_WAITABLES(WEFT_NV_STREAM_WAITS)
WEFT_NV_HOST void nvshmemx_signal_wait_until_on_stream(uint64_t *word, int cmp, uint64_t value, cudaStream_t stream) {
    WEFT_NV_QUEUE(wait, 8, word, 1, NULL, cmp, value, NULL);
}
WEFT_NV_HOST void nvshmemx_signal_op_on_stream(uint64_t *address, uint64_t value, int op, int pe, cudaStream_t stream) {
    WEFT_NV_QUEUE(signal, 8, address, value, op, pe);
}
WEFT_NV_HOST void nvshmemx_quiet_on_stream(cudaStream_t stream) { weft_nvshmem_quiet(__func__, weft_nvshmem_stream(stream), 0); }
#endif

#endif
