/* How a typed call tells the library, or the device code, what to do. `codes.rs` has the same numbers. */
#ifndef WEFT_NVSHMEM_CODES_H
#define WEFT_NVSHMEM_CODES_H

/* An element is its size in bytes, plus one of these where arithmetic needs to know. */
enum { WEFT_NV_SIZE = 0xff, WEFT_NV_SIGNED = 0x100, WEFT_NV_FLOAT = 0x200, WEFT_NV_BRAIN = 0x400 };

/* Reductions, then the atomics that are not reductions too. */
enum {
  WEFT_NV_SUM,
  WEFT_NV_AND,
  WEFT_NV_OR,
  WEFT_NV_XOR,
  WEFT_NV_PROD,
  WEFT_NV_MIN,
  WEFT_NV_MAX,
  WEFT_NV_FETCH,
  WEFT_NV_SWAP,
  WEFT_NV_COMPARE_SWAP
};

/* Collectives that only move data. */
enum { WEFT_NV_BROADCAST, WEFT_NV_FCOLLECT, WEFT_NV_ALLTOALL };

#endif
