/* Point-to-point messages, and collectives that only move data, on GPU buffers. */
#include "memory.h"

#include <unistd.h>

TEST(every_pair_of_kinds) {
  const long counts[] = {0, 3, 5003, 100003};
  EACH_KIND(from)
    EACH_KIND(to)
      for (int i = 0; i < LENGTH(counts); i++) pass_on(from, to, counts[i], 0);
}

TEST(every_size_and_alignment) {
  const int skews[] = {0, 1, 8, 16, 33};
  EACH_COUNT(count)
    for (int i = 0; i < LENGTH(skews); i++) pass_on(DEVICE, DEVICE, count, skews[i]);
  for (int i = 0; i < LENGTH(skews); i++) pass_on(DEVICE, DEVICE, 900001, skews[i]);
}

TEST(odd_numbers_of_bytes) {
  const int lengths[] = {1, 2, 3, 17, 8191, 8193, 32767, 32769};
  for (int i = 0; i < LENGTH(lengths); i++) {
    Memory mine = ints(DEVICE, 9000, rank, 3), theirs = ints(DEVICE, 9000, BLANK, 3);
    MPI_Sendrecv(mine.at, lengths[i], MPI_BYTE, next, 0, theirs.at, lengths[i], MPI_BYTE, previous, 0, WORLD,
                 MPI_STATUS_IGNORE);
    signed char *got = (void *)taken(theirs), *sent = (void *)filled(9000, previous);
    int length = lengths[i];
    CHECK_EACH(got, 36000, i < length ? sent[i] : BLANK);
    free(got), free(sent), release(mine);
  }
}

TEST(longer_than_staging) {
  const Kind pairs[][2] = {{DEVICE, DEVICE}, {POOLED, VIRTUAL}, {DEVICE, HOST}, {HOST, DEVICE}};
  for (int i = 0; i < LENGTH(pairs); i++) pass_on(pairs[i][0], pairs[i][1], 9000011, 0);
}

TEST(short_sends_end_before_their_receives_start) {
  Memory mine = ints(DEVICE, 2000, rank, 0), theirs = ints(DEVICE, 2000, BLANK, 0);
  MPI_Send(mine.at, 2000, MPI_INT, next, 0, WORLD);
  CUDA(cuMemsetD8_v2, mine.at, 0, mine.bytes);
  MPI_Barrier(WORLD);
  MPI_Recv(theirs.at, 2000, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
  EXPECT(theirs, 2000, previous);
  release(mine);
}

TEST(many_unexpected_messages) {
  enum { MESSAGES = 24 };
  for (Kind kind = DEVICE; kind <= POOLED; kind += POOLED - DEVICE) {
    Memory mine[MESSAGES], theirs[MESSAGES];
    MPI_Request requests[2 * MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
      int count = i % 3 ? 400000 + i : i;
      mine[i] = ints(kind, count, rank + i, 0), theirs[i] = ints(kind, count, BLANK, 0);
      MPI_Isend(mine[i].at, count, MPI_INT, next, i, WORLD, &requests[i]);
    }
    MPI_Probe(previous, MESSAGES - 1, WORLD, MPI_STATUS_IGNORE);
    for (int i = MESSAGES; i--;)
      MPI_Irecv(theirs[i].at, theirs[i].bytes / sizeof(int), MPI_INT, previous, i, WORLD,
                &requests[MESSAGES + i]);
    MPI_Waitall(2 * MESSAGES, requests, MPI_STATUSES_IGNORE);
    for (int message = 0; message < MESSAGES; message++) {
      EXPECT(theirs[message], (long)(theirs[message].bytes / sizeof(int)), previous + message);
      release(mine[message]);
    }
  }
}

TEST(a_repeated_transfer_carries_fresh_data) {
  enum { COUNT = 800001 };
  Memory mine = ints(DEVICE, COUNT, 0, 0), theirs = ints(DEVICE, COUNT, BLANK, 0);
  for (int round = 0; round < 120; round++) {
    int count = round % 2 ? COUNT : 2, ends[2];
    CUDA(cuMemsetD32_v2, mine.at, round * ranks + rank, (size_t)count);
    MPI_Sendrecv(mine.at, count, MPI_INT, next, 0, theirs.at, count, MPI_INT, previous, 0, WORLD,
                 MPI_STATUS_IGNORE);
    gpu_copy(&ends[1], theirs.at + (count - 1) * sizeof(int), sizeof(int));
    gpu_copy(&ends[0], theirs.at, sizeof(int));
    CHECK_EACH(ends, 2, round * ranks + previous);
  }
  release(mine), release(theirs);
}

TEST(truncation_writes_nothing_past_the_buffer) {
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  for (Kind kind = HOST; kind < KINDS; kind += 2)
    for (int count = 10; count < 2000000; count *= 300) {
      Memory mine = ints(DEVICE, count + 5, rank, 0), theirs = ints(kind, count, BLANK, 0);
      MPI_Request request;
      MPI_Isend(mine.at, count + 5, MPI_INT, next, 0, WORLD, &request);
      CHECK_CLASS(MPI_Recv(theirs.at, count, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE),
                  MPI_ERR_TRUNCATE);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      EXPECT(theirs, count, previous);
      release(mine);
    }
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

/* Blocks of ints with `gap` ints after each. */
static MPI_Datatype spaced(int blocks, int block, int gap) {
  MPI_Datatype type;
  MPI_Type_vector(blocks, block, block + gap, MPI_INT, &type);
  return committed(&type);
}

TEST(derived_types_leave_their_gaps_alone) {
  const int shapes[][2] = {{7, 3}, {60000, 1}, {300, 101}, {40, 25001}};
  const struct {
    Kind kind;
    int gap;
  } sides[] = {{DEVICE, 0}, {DEVICE, 1}, {HOST, 2}, {POOLED, 4}};
  for (int shape = 0; shape < LENGTH(shapes); shape++)
    for (int pair = 0; pair < LENGTH(sides) * LENGTH(sides); pair++) {
      int blocks = shapes[shape][0], block = shapes[shape][1], from = pair / LENGTH(sides),
          to = pair % LENGTH(sides);
      int out = block + sides[from].gap, in = block + sides[to].gap;
      MPI_Datatype sent = spaced(blocks, block, sides[from].gap),
                   wanted = spaced(blocks, block, sides[to].gap);
      Memory mine = ints(sides[from].kind, blocks * out, rank, 0),
             theirs = ints(sides[to].kind, blocks * in, BLANK, 0);
      MPI_Sendrecv(mine.at, 1, sent, next, 0, theirs.at, 1, wanted, previous, 0, WORLD, MPI_STATUS_IGNORE);
      int *got = taken(theirs);
      CHECK_EACH(got, blocks * in, i % in < block ? pattern(previous, i / in * out + i % in) : BLANK);
      free(got), release(mine), MPI_Type_free(&sent), MPI_Type_free(&wanted);
    }
}

TEST(absolute_addresses_in_two_allocations) {
  Memory halves[] = {ints(DEVICE, 5000, rank, 0), ints(DEVICE, 5000, rank + 9, 0)};
  MPI_Aint addresses[2];
  MPI_Datatype both;
  for (int i = 0; i < 2; i++) MPI_Get_address(halves[i].at, &addresses[i]);
  MPI_Type_create_hindexed_block(2, 5000, addresses, MPI_INT, &both);
  MPI_Sendrecv_replace(MPI_BOTTOM, 1, committed(&both), next, 0, previous, 0, WORLD, MPI_STATUS_IGNORE);
  EXPECT(halves[0], 5000, previous);
  EXPECT(halves[1], 5000, previous + 9);
  MPI_Type_free(&both);
}

TEST(pack_and_unpack) {
  EACH_KIND(kind) {
    Memory data = ints(DEVICE, 5000, rank, 0), packed = ints(kind, 5000, BLANK, 0),
           back = ints(DEVICE, 5000, BLANK, 0);
    MPI_Pack(data.at, 5000, MPI_INT, packed.at, packed.bytes, &(int){0}, WORLD);
    MPI_Unpack(packed.at, packed.bytes, &(int){0}, back.at, 5000, MPI_INT, WORLD);
    EXPECT(back, 5000, rank);
    release(data), release(packed);
  }
}

TEST(transfers_advance_outside_the_library) {
  enum { COUNT = 1000003 };
  Memory mine = ints(DEVICE, COUNT, rank, 0), theirs = ints(DEVICE, COUNT, BLANK, 0);
  MPI_Request requests[2];
  MPI_Irecv(theirs.at, COUNT, MPI_INT, previous, 0, WORLD, &requests[0]);
  MPI_Isend(mine.at, COUNT, MPI_INT, next, 0, WORLD, &requests[1]);
  for (int last = BLANK; last == BLANK; usleep(1000))
    gpu_copy(&last, theirs.at + (COUNT - 1) * sizeof(int), sizeof(int));
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  EXPECT(theirs, COUNT, previous);
  release(mine);
}

TEST(broadcast_allgather_and_alltoall) {
  for (int mixed = 0; mixed < 2; mixed++)
    for (long count = 3; count < 400000; count *= 45) {
      Kind kind = mixed ? (rank + count) % KINDS : DEVICE;
      Memory mine = ints(kind, count * ranks, rank, 0), all = ints(DEVICE, count * ranks, BLANK, 0);
      Memory each = ints(kind, count * ranks, BLANK, 0);
      MPI_Allgather(mine.at, count, MPI_INT, all.at, count, MPI_INT, WORLD);
      MPI_Alltoall(mine.at, count, MPI_INT, each.at, count, MPI_INT, WORLD);
      MPI_Bcast(mine.at, count * ranks, MPI_INT, ranks - 1, WORLD);
      int *gathered = taken(all), *swapped = taken(each);
      CHECK_EACH(gathered, count * ranks, pattern(i / count, i % count));
      CHECK_EACH(swapped, count * ranks, pattern(i / count, rank * count + i % count));
      EXPECT(mine, count * ranks, ranks - 1);
      free(gathered), free(swapped);
    }
}
