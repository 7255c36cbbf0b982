// Waiting for, and testing, words that other PEs write.
#ifndef WEFT_NVSHMEM_WAIT_CUH
#define WEFT_NVSHMEM_WAIT_CUH

#include "memory.cuh"

namespace weft_nvshmem {

// Words to compare with one value, or each with its own. A nonzero status leaves a word out.
template <class T> struct Watch {
  const char *call;
  const T *words;
  u64 count;
  const int *status;
  int comparison;
  T value;
  const T *values;

  WEFT_NV_INLINE bool includes(u64 i) const { return !status || !status[i]; }

  WEFT_NV_INLINE T look(u64 i) const { return (T)poll((const typename Word<sizeof(T)>::Type *)words + i); }

  // The cases are in the order of `nvshmemx_cmp_type_t`.
  WEFT_NV_INLINE bool accepts(u64 i, T seen) const {
    T wanted = values ? values[i] : value;
    switch (comparison) {
    case 0:
      return seen == wanted;
    case 1:
      return seen != wanted;
    case 2:
      return seen > wanted;
    case 3:
      return seen <= wanted;
    case 4:
      return seen < wanted;
    default:
      return seen >= wanted;
    }
  }

  WEFT_NV_INLINE void begin() const {
    check(call, words, count * sizeof(T));
    require((u32)comparison < 6, BAD_CODE, call, comparison);
  }

  // Returns the value that ended the wait for the first word.
  WEFT_NV_INLINE T one() const {
    begin();
    T seen;
    Patience patience;
    // The counting is done while the load is under way.
    do seen = look(0), patience.spend();
    while (!accepts(0, seen));
    acquire();
    return seen;
  }

  WEFT_NV_INLINE int all(bool wait) const {
    begin();
    Patience patience;
    for (u64 i = 0; i < count; i++) {
      while (includes(i) && !accepts(i, look(i))) {
        if (!wait) return 0;
        patience.spend();
      }
    }
    acquire();
    return 1;
  }

  // The search starts at a varying place, so that no word that is ready is passed over for ever.
  WEFT_NV_INLINE u64 any(bool wait) const {
    begin();
    u64 first = count ? ((u32)clock64() * 0x9e3779b1u >> 8) % count : 0;
    for (Patience patience;; patience.spend()) {
      bool included = false;
      for (u64 step = 0, i = first; step < count; step++, i = i + 1 == count ? 0 : i + 1) {
        if (!includes(i)) continue;
        included = true;
        if (accepts(i, look(i))) return acquire(), i;
      }
      if (!wait || !included) return ~0ull;
    }
  }

  template <class Index> WEFT_NV_INLINE u64 some(bool wait, Index *indices) const {
    begin();
    for (Patience patience;; patience.spend()) {
      u64 found = 0;
      bool included = false;
      for (u64 i = 0; i < count; i++) {
        if (!includes(i)) continue;
        included = true;
        if (accepts(i, look(i))) indices[found++] = i;
      }
      if (found) return acquire(), found;
      if (!wait || !included) return 0;
    }
  }
};

} // namespace weft_nvshmem

#endif
