// The path through the host. A kernel posts errands, with their data, in a queue in host memory, and a
// thread there carries them out in the order of their tickets.
#ifndef WEFT_NVSHMEM_QUEUE_CUH
#define WEFT_NVSHMEM_QUEUE_CUH

#include "memory.cuh"

namespace weft_nvshmem {

enum Turn { FREE, POSTED, ANSWERED, NEXT_LAP = 4 };

WEFT_NV_INLINE Slot *slot_of(u64 ticket) { return state().queue + (u32)ticket % SLOTS; }

WEFT_NV_INLINE void await_turn(u64 ticket, Turn turn) {
  Patience patience;
  while (load_fresh(&slot_of(ticket)->turn) != ticket / SLOTS * NEXT_LAP + turn) {
    patience.spend();
#if __CUDA_ARCH__ >= 700
    // Each look crosses the bus, which thousands of waiting threads would fill.
    if (patience.rounds > 16) __nanosleep(min(patience.rounds, 256u) * 32);
#endif
  }
}

WEFT_NV_INLINE void pass_turn(u64 ticket, Turn turn) {
  __threadfence_system();
  *(volatile u64 *)&slot_of(ticket)->turn = ticket / SLOTS * NEXT_LAP + turn;
}

// Takes the next ticket, waits for its slot, and describes the errand there.
WEFT_NV_INLINE u64 take_ticket(Errand errand, u32 op, u64 offset, u32 bytes, int pe) {
  u64 ticket = atomicAdd(&header().tickets, 1ull);
  await_turn(ticket, FREE);
  Slot *slot = slot_of(ticket);
  slot->offset = offset;
  slot->errand = errand;
  slot->op = op;
  slot->bytes = bytes;
  slot->pe = pe;
  return ticket;
}

// Posts an errand and waits for its answer.
WEFT_NV_INLINE void ask(u64 ticket) {
  pass_turn(ticket, POSTED);
  await_turn(ticket, ANSWERED);
  __threadfence_system();
}

// Runs `work` for each thread that is here. On Pascal they take turns, since one that held a ticket
// could not go on while another of its warp waited for a slot.
template <class Work> WEFT_NV_INLINE void without_warp(Work work) {
#if __CUDA_ARCH__ >= 700
  work();
#else
  u32 present = __activemask();
#pragma unroll 1
  for (u32 left = present; left != 0; left &= left - 1) {
    if (Warp::rank() == __ffs(left) - 1) work();
    __syncwarp(present);
  }
#endif
}

// An errand on at most one word, whose answer is returned.
WEFT_NV_OUTLINE u64 relay_word(Errand errand, u32 op, const void *address, u32 bytes, int pe, u64 value,
                               u64 expected) {
  u64 answer = 0;
  without_warp([&] {
    u64 ticket = take_ticket(errand, op, offset_of(address), bytes, pe);
    *(ulonglong2 *)slot_of(ticket)->data = make_ulonglong2(value, expected);
    if (errand == PUT || errand == ATOMIC) return pass_turn(ticket, POSTED);
    ask(ticket);
    answer = load_fresh((u64 *)(slot_of(ticket)->data + ANSWER_AT));
    pass_turn(ticket, NEXT_LAP);
  });
  return answer;
}

// A put or get of at most one slot, by a warp or by a thread ALONE.
template <bool ALONE, Errand ERRAND>
WEFT_NV_OUTLINE void relay_piece(char *local, const char *remote, u32 bytes, int pe) {
  u32 rank = ALONE ? 0 : Warp::rank(), size = ALONE ? 1 : Warp::size();
  u64 ticket = rank == 0 ? take_ticket(ERRAND, 0, offset_of(remote), bytes, pe) : 0;
  if (ERRAND == GET && rank == 0) ask(ticket);
  if (!ALONE) ticket = __shfl_sync(Warp::mask(), ticket, 0), Warp::sync();
  char *to = ERRAND == GET ? local : slot_of(ticket)->data;
  const char *from = ERRAND == GET ? slot_of(ticket)->data + ANSWER_AT : local;
  u32 wide = (u32)(u64)local % 16 == 0 ? bytes / 16 * 16 : 0;
#pragma unroll 1
  for (u32 i = 16 * rank; i < wide; i += 16 * size) *(uint4 *)(to + i) = load<uint4, ERRAND == GET>(from + i);
#pragma unroll 1
  for (u32 i = wide + rank; i < bytes; i += size) to[i] = load<char, ERRAND == GET>(from + i);
  if (!ALONE) Warp::sync();
  if (rank == 0) pass_turn(ticket, ERRAND == GET ? NEXT_LAP : POSTED);
}

// A put or get by a scope, in which each warp takes its own pieces. A put's source is free on return.
template <class S, Errand ERRAND>
WEFT_NV_INLINE void relay(char *local, const char *remote, u64 bytes, int pe) {
#pragma unroll 1
  for (u32 piece = S::rank() / 32; (u64)piece * SLOT_BYTES < bytes; piece += (S::size() + 31) / 32) {
    u64 at = (u64)piece * SLOT_BYTES;
    auto work = [&] {
      relay_piece<S::LEVEL == THREAD, ERRAND>(local + at, remote + at, (u32)min(bytes - at, (u64)SLOT_BYTES),
                                              pe);
    };
    if (S::LEVEL == THREAD) without_warp(work);
    else work();
  }
}

// Waits until everything posted so far has taken effect.
WEFT_NV_INLINE void flush_queue() {
  if (state().queue) relay_word(FLUSH, 0, state().heap, 0, 0, 0, 0);
}

} // namespace weft_nvshmem

#endif
