/* Seeded, random mixes of messages and collectives, in which the protocols meet each other. */
#include "../check.h"

enum { ROUNDS = 30, MESSAGES = 120, TAGS = 3 };

struct message {
  int from, to, tag, count, synchronous, send_step, receive_step, any_tag;
};

/* All ranks draw the same numbers, so each knows what it will be sent. */
static struct message draw(uint64_t *seed) {
  struct message message;
  message.from = random_below(seed, ranks), message.to = random_below(seed, ranks);
  message.tag = random_below(seed, TAGS);
  int most = 1 << random_below(seed, 17);
  message.count = random_below(seed, most);
  message.synchronous = !random_below(seed, 5), message.any_tag = !random_below(seed, 3);
  message.send_step = 1 + !random_below(seed, 4), message.receive_step = 1 + !random_below(seed, 4);
  return message;
}

static void run_round(uint64_t seed, const MPI_Datatype by_step[3]) {
  struct message messages[MESSAGES];
  int *out[MESSAGES] = {0}, *in[MESSAGES] = {0}, pending = 0;
  MPI_Request requests[2 * MESSAGES + 1];
  for (int m = 0; m < MESSAGES; m++) messages[m] = draw(&seed);
  int terms = draw(&seed).count, *sums = filled(terms, rank);
  MPI_Iallreduce(MPI_IN_PLACE, sums, terms, MPI_INT, MPI_SUM, WORLD, &requests[pending++]);

  /* Each rank has its own lead of sends over receives, so that some messages come early and some late. */
  seed += rank;
  int lead = random_below(&seed, 2 * MESSAGES) - MESSAGES;
  for (int step = -MESSAGES; step < 2 * MESSAGES; step++) {
    int s = step + lead, done;
    if (s >= 0 && s < MESSAGES && messages[s].from == rank) {
      struct message message = messages[s];
      out[s] = filled(message.count * message.send_step, s);
      (message.synchronous ? MPI_Issend : MPI_Isend)(out[s], message.count, by_step[message.send_step],
                                                     message.to, message.tag, WORLD, &requests[pending++]);
    }
    if (step >= 0 && step < MESSAGES && messages[step].to == rank) {
      struct message message = messages[step];
      in[step] = blank(message.count * message.receive_step);
      MPI_Irecv(in[step], message.count, by_step[message.receive_step], message.from,
                message.any_tag ? MPI_ANY_TAG : message.tag, WORLD, &requests[pending++]);
    }
    if (!random_below(&seed, 10)) MPI_Test(&requests[random_below(&seed, pending)], &done, MPI_STATUS_IGNORE);
  }
  MPI_Waitall(pending, requests, MPI_STATUSES_IGNORE);

  CHECK_EACH(sums, terms, pattern_sum(ranks, i));
  for (int m = 0; m < MESSAGES; m++) {
    int step = messages[m].receive_step, length = messages[m].count * step;
    if (in[m])
      CHECK_EACH(in[m], length + 1,
                 i < length && i % step == 0 ? pattern(m, i / step * messages[m].send_step) : BLANK);
    free(out[m]), free(in[m]);
  }
  free(sums);
}

TEST(random_traffic_arrives_intact_and_in_order) {
  MPI_Datatype by_step[3] = {MPI_DATATYPE_NULL, MPI_INT};
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &by_step[2]);
  MPI_Type_commit(&by_step[2]);
  for (int round = 0; round < ROUNDS; round++) run_round(round, by_step);
  MPI_Type_free(&by_step[2]);
}
