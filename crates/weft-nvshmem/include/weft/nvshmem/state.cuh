// What kernels know of the job, and the memory that they share with the host and with other PEs.
// `layout.rs` has the same structures. Nothing in the device headers needs a system header.
#ifndef WEFT_NVSHMEM_STATE_CUH
#define WEFT_NVSHMEM_STATE_CUH

#include "codes.h"

#define WEFT_NV_INLINE __device__ __forceinline__
#define WEFT_NV_OUTLINE static __device__ __noinline__ inline

namespace weft_nvshmem {

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

enum {
  REVISION = 1, // of the structures in this file
  MOST_TEAMS = 128,
  CHANNELS = 64,
  SCRATCH = 64 << 10,
  SLOTS = 256,
  SLOT_BYTES = 32 << 10,
  ANSWER_AT = 16, // in a slot's data, past an atomic's operands
};

// What a kernel asks of the host. For a collective `pe` is the team, `bytes` the element or the root, and the
// data is the source's offset and the count.
enum Errand { PUT, GET, ATOMIC, FETCHING_ATOMIC, FLUSH, BARRIER, SPREAD, REDUCE, REDUCE_SCATTER };

// In host memory. Ticket t uses slot t % SLOTS, whose turn counts up from 4 * (t / SLOTS): free, posted
// by the kernel, answered by the host. Whoever is last to use the slot moves the turn on to the next lap.
struct alignas(128) Slot {
  u64 turn;
  u64 offset;
  u32 errand, op, bytes;
  int pe;
  alignas(128) char data[ANSWER_AT + SLOT_BYTES];
};

enum Reason { NO_REASON, EXIT, BAD_PE, BAD_ADDRESS, BAD_TEAM, BAD_ROOT, BAD_CODE };

// In host memory. The host ends the job once `reason` is set, which the kernel does last.
struct Notice {
  u32 reason;
  u32 waited; // a kernel has waited long on a GPU that PEs take turns at
  i64 value;
  u64 bytes;
  char call[64];
};

// How a team's members wait for each other. Unless it is through the host, each maps every other. A kernel
// that spins keeps its turn at a GPU, so where PEs take turns their streams wait at gates instead.
enum Meeting { THROUGH_HOST, SPINNING, AT_GATES };

struct Team {
  int me, size; // the size is 0 for a handle that is not in use
  int start, stride;
  int meeting;
};

// One barrier's words. Each block of an on-stream collective has its own.
struct Channel {
  u64 epoch; // barriers passed; only its owner writes it
  u64 flags[63];
};

struct alignas(512) TeamArea {
  Team team;
  u64 exchanges;                 // short reductions done
  alignas(256) u32 gates[32][2]; // by the member that opens them; see `gate.rs`
  alignas(512) Channel channels[CHANNELS];
  u64 scratch[SCRATCH / 8];
};

// The start of every PE's heap.
struct Header {
  u64 tickets;
  u64 ends[2]; // of the allocated part and the registered part, as offsets
  u32 noticed;
  TeamArea teams[MOST_TEAMS];
};

struct State {
  char *heap;
  u64 stride;  // from one PE's heap to the next one's; its upper half is for registered buffers
  u64 mapped;  // bit 32 + pe - me
  Slot *queue; // null if nothing goes through the host
  Notice *notice;
  int me, size;
  int one_gpu;      // all mapped heaps are on this GPU, so fences need not reach further
  int meeting;      // of the team of all PEs
  int taking_turns; // PEs share this GPU without MPS
  int revision;
};

static_assert(sizeof(Slot) == 33024 && sizeof(Header) == 12648960 && sizeof(State) == 64, "as in layout.rs");

} // namespace weft_nvshmem

// `nvshmemx_cumodule_init` finds it by name. Units that are linked into one module share the template's one
// instance; before C++14 each has its own.
#define WEFT_NV_UNFILLED {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, weft_nvshmem::REVISION}
#if !defined(__CUDACC_RDC__)
extern "C" {
__constant__ weft_nvshmem::State weft_nvshmem_state = WEFT_NV_UNFILLED;
}
#elif __cplusplus >= 201402L
template <int> __constant__ weft_nvshmem::State weft_nvshmem_linked_state = WEFT_NV_UNFILLED;
#define weft_nvshmem_state weft_nvshmem_linked_state<0>
#else
static __constant__ weft_nvshmem::State weft_nvshmem_state = WEFT_NV_UNFILLED;
#endif

namespace weft_nvshmem {

WEFT_NV_INLINE const State &state() { return weft_nvshmem_state; }
WEFT_NV_INLINE Header &header() { return *(Header *)state().heap; }

// Unlike C++'s, this shift gives zero when it is by 64 or more.
WEFT_NV_INLINE bool is_mapped(int pe) {
  u32 bits;
  asm("{ .reg .u64 all; shr.u64 all, %1, %2; cvt.u32.u64 %0, all; }"
      : "=r"(bits)
      : "l"(state().mapped), "r"(pe - state().me + 32));
  return bits & 1;
}

// A symmetric address as it is on a mapped PE.
template <class T> WEFT_NV_INLINE T *on(int pe, T *address) {
  return (T *)__cvta_global_to_generic((u64)address + (i64)(pe - state().me) * (i64)state().stride);
}

WEFT_NV_INLINE u64 offset_of(const void *address) { return (u64)address - (u64)state().heap; }

// Tells the host to end the job. The first thread to come here gives the reason.
WEFT_NV_OUTLINE void stop(Reason reason, const char *call, i64 value, u64 bytes) {
  volatile Notice *notice = state().notice;
  if (atomicExch(&header().noticed, 1) == 0) {
    for (int i = 0; i < 63 && call[i]; i++) notice->call[i] = call[i];
    notice->value = value;
    notice->bytes = bytes;
    __threadfence_system();
    notice->reason = reason;
  }
  // No thread may go on, but none may spin for the first either: on Pascal they can share a warp.
  asm volatile("exit;");
}

#ifdef WEFT_NVSHMEM_CHECK
WEFT_NV_INLINE void require(bool holds, Reason reason, const char *call, i64 value, u64 bytes = 0) {
  if (!holds) stop(reason, call, value, bytes);
}
#else
WEFT_NV_INLINE void require(bool, Reason, const char *, i64, u64 = 0) {}
#endif

WEFT_NV_INLINE bool is_symmetric(const void *address, u64 bytes) {
  u64 offset = offset_of(address), end = header().ends[offset >= state().stride / 2];
  return offset >= sizeof(Header) && offset <= end && bytes <= end - offset;
}

WEFT_NV_INLINE void check(const char *call, const void *address, u64 bytes) {
  require(bytes == 0 || is_symmetric(address, bytes), BAD_ADDRESS, call, (i64)address, bytes);
}

WEFT_NV_INLINE void check(const char *call, const void *address, u64 bytes, int pe) {
  require((u32)pe < (u32)state().size, BAD_PE, call, pe);
  check(call, address, bytes);
}

} // namespace weft_nvshmem

#endif
