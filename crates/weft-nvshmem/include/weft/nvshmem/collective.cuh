// Teams, barriers, and the collectives that only move data.
#ifndef WEFT_NVSHMEM_COLLECTIVE_CUH
#define WEFT_NVSHMEM_COLLECTIVE_CUH

#include "access.cuh"

namespace weft_nvshmem {

struct Members : Team {
  int handle;

  // The world is described by constant memory, which saves the commonest case a load.
  WEFT_NV_INLINE explicit Members(int handle) : handle(handle) {
    const Team world = {state().me, state().size, 0, 1, state().meeting}, none = {-1, 0, 0, 1, 0};
    Team &team = *this;
    if (handle == 0) team = world;
    else if ((u32)handle < MOST_TEAMS) team = area()->team;
    else team = none;
  }

  WEFT_NV_INLINE Members(const char *call, int handle) : Members(handle) {
    require(size != 0, BAD_TEAM, call, handle);
  }

  WEFT_NV_INLINE TeamArea *area() const { return header().teams + handle; }

  WEFT_NV_INLINE int pe(int member) const { return start + member * stride; }

  // The member that is `steps` after this one, for `steps` below the size.
  WEFT_NV_INLINE int after(int steps) const { return me + steps - (me + steps < size ? 0 : size); }

  WEFT_NV_INLINE int member(int of) const {
    int place = (of - start) / stride;
    return place >= 0 && place < size && pe(place) == of ? place : -1;
  }
};

WEFT_NV_INLINE int team_my_pe(int handle) {
  Members team(handle);
  return team.size ? team.me : -1;
}
WEFT_NV_INLINE int team_n_pes(int handle) {
  Members team(handle);
  return team.size ? team.size : -1;
}

WEFT_NV_INLINE int team_translate_pe(int from, int member, int to) {
  Members source(from), target(to);
  return (u32)member < (u32)source.size && target.size ? target.member(source.pe(member)) : -1;
}

// Has the host run a collective for a team whose members do not all map each other.
template <class S>
WEFT_NV_INLINE int delegate(Errand errand, u32 op, u32 element, int handle, void *dest, const void *source,
                            u64 count) {
  S::sync();
  if (S::rank() == 0) relay_word(errand, op, dest, element, handle, offset_of(source), count);
  S::sync();
  return 0;
}

// Whether the stream does a kernel's waiting, before it and after it.
template <class S> WEFT_NV_INLINE bool is_between_gates(const Members &team) {
  return S::WHOLE_KERNEL && team.meeting == AT_GATES;
}

// What `gate.rs` has a stream do for a barrier, so that one in a kernel can meet it.
WEFT_NV_OUTLINE void pass_gates(int handle) {
  Members team(handle);
  Patience patience;
#pragma unroll 1
  for (int gate = 0; gate < 2; gate++) {
    release();
#pragma unroll 1
    for (int step = 1; step < team.size; step++)
      *(volatile u32 *)on(team.pe(team.after(step)), &team.area()->gates[team.me][gate]) = 1;
#pragma unroll 1
    for (int step = 1; step < team.size; step++) {
      u32 *flag = &team.area()->gates[team.after(step)][gate];
      while (!poll(flag)) patience.spend();
      *(volatile u32 *)flag = 0;
    }
    acquire();
  }
}

// A barrier among mapped PEs, which publishes the scope's stores if it has `written`. It is dissemination
// with radix 8, so a team of up to 8 meets in one step. Flags only grow, so none is ever reset.
template <class S> WEFT_NV_INLINE void meet(const Members &team, bool written) {
  if (is_between_gates<S>(team)) return;
  const u32 RADIX = 8, size = team.size, first = S::rank() + 1;
  Channel *channel = team.area()->channels + S::part();
  u64 epoch = first < RADIX ? load_fresh(&channel->epoch) + 1 : 0, *flags = channel->flags;
  S::sync();
#pragma unroll 1
  for (u32 distance = 1; distance < size; distance *= RADIX, flags += RADIX - 1) {
    u32 end = min(RADIX, distance == 1 ? size : (size - 1) / distance + 1);
    if (written && first < end) release();
#pragma unroll 1
    for (u32 j = first; j < end; j += S::size())
      *(volatile u64 *)on(team.pe(team.after(j * distance)), flags + j - 1) = epoch;
    if (first == 1) *(volatile u64 *)&channel->epoch = epoch;
    // On Pascal a waiting thread would hold up those of its warp that have yet to signal.
    if (S::LEVEL != THREAD) Warp::sync();
    Patience patience;
#pragma unroll 1
    for (u32 j = first; j < end; j += S::size())
      while (poll(flags + j - 1) < epoch) patience.spend();
    // The library's kernels read other PEs' data only with fresh loads.
    if (first < end && !S::WHOLE_KERNEL) acquire();
    S::sync();
  }
}

// The meeting that opens a collective: after it every PE's source is ready and its destination free.
template <class S> WEFT_NV_INLINE void arrive(const Members &team) { meet<S>(team, !S::WHOLE_KERNEL); }

// With `complete`, errands have taken effect too.
template <class S, int> WEFT_NV_INLINE int barrier(const char *call, int handle, bool complete) {
  Members team(call, handle);
  if (team.size == 0) return 1;
  bool mapped = team.meeting != THROUGH_HOST;
  if (!mapped || (complete && state().queue))
    delegate<S>(mapped ? FLUSH : BARRIER, 0, 0, handle, state().heap, state().heap, 0);
  if (team.meeting == SPINNING) {
    arrive<S>(team);
  } else if (mapped && !S::WHOLE_KERNEL) {
    S::sync();
    if (S::rank() == 0) pass_gates(handle);
    S::sync();
  }
  return 0;
}

template <class S, int SIZE>
WEFT_NV_INLINE int spread(const char *call, int how, int handle, void *dest, const void *source, u64 count,
                          int root) {
  Members team(call, handle);
  if (team.size == 0) return 1;
  u64 bytes = count * SIZE;
  require((u32)root < (u32)team.size, BAD_ROOT, call, root);
  check(call, dest, bytes * (how == WEFT_NV_BROADCAST ? 1 : team.size));
  check(call, source, bytes * (how == WEFT_NV_ALLTOALL ? team.size : 1));
  if (team.meeting == THROUGH_HOST) return delegate<S>(SPREAD, how, root, handle, dest, source, bytes);
  u64 share = S::parts() == 1 ? bytes : (bytes / 512 / S::parts() + 1) * 512;
  u64 at = min(share * S::part(), bytes), piece = min(share, bytes - at);
  char *to = (char *)dest + at, *from = (char *)source + at;
  arrive<S>(team);
  // Each PE fetches its own destination, so the closing meeting has nothing to publish.
#pragma unroll 1
  for (int step = 0; step < (how == WEFT_NV_BROADCAST ? 1 : team.size); step++) {
    int member = how == WEFT_NV_BROADCAST ? root : team.after(step);
    copy<S, true>(to + (how == WEFT_NV_BROADCAST ? 0 : member * bytes),
                  on(team.pe(member), from + (how == WEFT_NV_ALLTOALL ? team.me * bytes : 0)), piece);
  }
  meet<S>(team, false);
  return 0;
}

} // namespace weft_nvshmem

#endif
