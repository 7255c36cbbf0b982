// Puts, gets, atomics and signals. To a mapped PE they are loads and stores; to any other, errands.
//
// Each function that takes `call` has a twin in the host library with the same arguments.
#ifndef WEFT_NVSHMEM_ACCESS_CUH
#define WEFT_NVSHMEM_ACCESS_CUH

#include "queue.cuh"

namespace weft_nvshmem {

template <class T> WEFT_NV_INLINE void write_word(T *dest, T value, int pe) {
  if (is_mapped(pe)) *(volatile T *)on(pe, dest) = value;
  else relay_word(PUT, 0, dest, sizeof(T), pe, value, 0);
}

template <class T> WEFT_NV_INLINE T read_word(const T *source, int pe) {
  return is_mapped(pe) ? load_fresh(on(pe, source)) : (T)relay_word(GET, 0, source, sizeof(T), pe, 0, 0);
}

template <class S, int SIZE, Errand ERRAND>
WEFT_NV_INLINE void transfer(const char *call, char *local, char *remote, u64 count, int pe) {
  typedef typename Word<SIZE>::Type T;
  check(call, remote, count * SIZE, pe);
  S::sync();
  if (!is_mapped(pe)) {
    relay<S, ERRAND>(local, remote, count * SIZE, pe);
  } else if (SIZE == 16 || count > S::size()) {
    if (ERRAND == PUT) copy<S, false>(on(pe, remote), local, count * SIZE);
    else copy<S, true>(local, on(pe, remote), count * SIZE);
  } else if (S::rank() < count) {
    T *here = (T *)local + S::rank(), *there = on(pe, (T *)remote + S::rank());
    if (ERRAND == PUT) *there = *here;
    else *here = load_fresh(there);
  }
  S::sync();
}

template <class S, int SIZE>
WEFT_NV_INLINE void put(const char *call, void *dest, const void *source, u64 count, int pe) {
  transfer<S, SIZE, PUT>(call, (char *)source, (char *)dest, count, pe);
}

template <class S, int SIZE>
WEFT_NV_INLINE void get(const char *call, void *dest, const void *source, u64 count, int pe) {
  transfer<S, SIZE, GET>(call, (char *)dest, (char *)source, count, pe);
}

template <class S, int SIZE> WEFT_NV_INLINE void p(const char *call, void *dest, const void *value, int pe) {
  typedef typename Word<SIZE>::Type T;
  check(call, dest, SIZE, pe);
  T word;
  memcpy(&word, value, SIZE);
  write_word((T *)dest, word, pe);
}

template <class S, int SIZE>
WEFT_NV_INLINE void g(const char *call, void *value, const void *source, int pe) {
  check(call, source, SIZE, pe);
  auto word = read_word((const typename Word<SIZE>::Type *)source, pe);
  memcpy(value, &word, SIZE);
}

template <class S, int SIZE>
WEFT_NV_INLINE void strided(const char *call, bool is_put, void *dest, const void *source, i64 dest_stride,
                            i64 source_stride, u64 count, int pe) {
  typedef typename Word<(SIZE < 8 ? SIZE : 8)>::Type T;
  const int WORDS = SIZE / sizeof(T);
  if (count != 0) {
    const char *remote = (const char *)(is_put ? dest : source);
    check(call, remote, SIZE, pe);
    check(call, remote + (i64)(count - 1) * (is_put ? dest_stride : source_stride) * SIZE, SIZE);
  }
  S::sync();
  for (u64 i = S::part() * S::size() + S::rank(); i < count * WORDS; i += S::parts() * S::size()) {
    T *to = (T *)dest + (i64)(i / WORDS) * dest_stride * WORDS + i % WORDS;
    const T *from = (const T *)source + (i64)(i / WORDS) * source_stride * WORDS + i % WORDS;
    if (is_put) write_word(to, *from, pe);
    else *to = read_word(from, pe);
  }
  S::sync();
}

// The host's atomics are not atomic towards a GPU's, so a job that needs them at all uses no others.
template <class T> WEFT_NV_INLINE T update(int op, T *dest, T value, T expected, bool fetch, int pe) {
  if (state().queue)
    return (T)relay_word(fetch ? FETCHING_ATOMIC : ATOMIC, op, dest, sizeof(T), pe, value, expected);
  dest = on(pe, dest);
  switch (op) {
  case WEFT_NV_SUM:
    return atomicAdd_system(dest, value);
  case WEFT_NV_AND:
    return atomicAnd_system(dest, value);
  case WEFT_NV_OR:
    return atomicOr_system(dest, value);
  case WEFT_NV_XOR:
    return atomicXor_system(dest, value);
  case WEFT_NV_FETCH:
    return load_fresh(dest);
  case WEFT_NV_COMPARE_SWAP:
    return atomicCAS_system(dest, expected, value);
  default:
    if (fetch) return atomicExch_system(dest, value);
    *(volatile T *)dest = value;
    return 0;
  }
}

// Operands that `op` lacks, and `previous` if it is not wanted, are null.
template <class S, int SIZE>
WEFT_NV_INLINE void atomic(const char *call, int op, const void *dest, const void *value,
                           const void *expected, void *previous, int pe) {
  typedef typename Word<SIZE>::Type T;
  check(call, dest, SIZE, pe);
  T operand = 0, other = 0;
  if (value) memcpy(&operand, value, SIZE);
  if (expected) memcpy(&other, expected, SIZE);
  T before = update(op, (T *)dest, operand, other, previous != nullptr, pe);
  if (previous) memcpy(previous, &before, SIZE);
}

enum { SIGNAL_SET = 9, SIGNAL_ADD };

template <class S, int>
WEFT_NV_INLINE void signal(const char *call, void *address, u64 value, int op, int pe) {
  check(call, address, 8, pe);
  require(op == SIGNAL_SET || op == SIGNAL_ADD, BAD_CODE, call, op);
  if (op == SIGNAL_SET) write_word((u64 *)address, value, pe);
  else update(WEFT_NV_SUM, (u64 *)address, value, 0ull, false, pe);
}

template <class S, int SIZE>
WEFT_NV_INLINE void put_signal(const char *call, void *dest, const void *source, u64 count, void *address,
                               u64 value, int op, int pe) {
  typedef typename Word<(SIZE < 16 ? SIZE : 1)>::Type T;
  check(call, address, 8, pe);
  // One element from one thread is all latency, so its path is chosen while it is being loaded.
  if (S::LEVEL == THREAD && SIZE < 16 && count == 1 && op == SIGNAL_SET) {
    check(call, dest, SIZE);
    T word = *(const T *)source;
    if (!is_mapped(pe)) return write_word((T *)dest, word, pe), write_word((u64 *)address, value, pe);
    *on(pe, (T *)dest) = word;
    return store_release(on(pe, (u64 *)address), value);
  }
  put<S, SIZE>(call, dest, source, count, pe);
  if (S::rank() == 0) {
    if (op == SIGNAL_SET && is_mapped(pe)) {
      store_release(on(pe, (u64 *)address), value);
    } else {
      release();
      signal<S, 8>(call, address, value, op, pe);
    }
  }
  S::sync();
}

// Errands keep their order, but not towards loads and stores.
WEFT_NV_INLINE void fence() {
  release();
  flush_queue();
}

WEFT_NV_INLINE void quiet() {
  fence_mapped();
  flush_queue();
}

WEFT_NV_INLINE void *pointer(const void *address, int pe) {
  bool reached = (u32)pe < (u32)state().size && is_mapped(pe) && offset_of(address) < state().stride;
  return reached ? on(pe, (void *)address) : nullptr;
}

} // namespace weft_nvshmem

#endif
