/* Partitioned communication, which came with MPI 4. */
#define THREAD_LEVEL MPI_THREAD_MULTIPLE
#include "../check.h"

#include <pthread.h>

TEST(the_two_ends_may_cut_the_data_differently) {
  EACH_COUNT(count) {
    int *data = blank(6 * count), *got = blank(6 * count), arrived = 0;
    MPI_Request send, receive;
    MPI_Status status;
    MPI_Psend_init(data, 6, count, MPI_INT, next, 9, WORLD, MPI_INFO_NULL, &send);
    MPI_Precv_init(got, 2, 3 * count, MPI_INT, previous, 9, WORLD, MPI_INFO_NULL, &receive);
    for (int round = 0; round < 2; round++) {
      MPI_Start(&receive), MPI_Start(&send);
      for (int i = 0; i < 6 * count; i++) data[i] = pattern(rank + round, i);
      MPI_Pready(5, send), MPI_Pready_range(1, 2, send);
      MPI_Test(&send, &arrived, MPI_STATUS_IGNORE);
      CHECK(!arrived);
      MPI_Pready_list(3, (int[]){4, 0, 3}, send);
      while (!arrived) MPI_Parrived(receive, 0, &arrived);
      CHECK_EACH(got, 3 * count, pattern(previous + round, i));
      MPI_Wait(&receive, &status), MPI_Wait(&send, MPI_STATUS_IGNORE);
      CHECK(status.MPI_TAG == 9 && status.MPI_SOURCE == previous && count_of(&status, MPI_INT) == 6 * count);
    }
    CONSUME(got, 6 * count, previous + 1);
    MPI_Request_free(&send), MPI_Request_free(&receive), free(data);
  }
}

TEST(they_match_as_they_were_made_and_never_an_ordinary_receive) {
  int sent[] = {10, 20}, got[2], flag;
  MPI_Request requests[4];
  for (int i = 0; i < 2; i++) {
    MPI_Psend_init(&sent[i], 1, 1, MPI_INT, next, 0, WORLD, MPI_INFO_NULL, &requests[i]);
    MPI_Precv_init(&got[i], 1, 1, MPI_INT, previous, 0, WORLD, MPI_INFO_NULL, &requests[2 + i]);
  }
  MPI_Startall(2, requests);
  MPI_Pready(0, requests[1]), MPI_Pready(0, requests[0]);
  MPI_Barrier(WORLD);
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &flag, MPI_STATUS_IGNORE);
  MPI_Startall(2, requests + 2);
  MPI_Waitall(4, requests, (MPI_Status[4]){0});
  CHECK(!flag && got[0] == 10 && got[1] == 20);
  for (int i = 0; i < 4; i++) MPI_Request_free(&requests[i]);
}

static MPI_Request shared;

static void *mark(void *partition) {
  MPI_Pready((int)(intptr_t)partition, shared);
  return NULL;
}

TEST(threads_mark_partitions_while_one_waits) {
  int *data = filled(4000, rank), *got = blank(4000);
  pthread_t threads[4];
  MPI_Request requests[2];
  MPI_Psend_init(data, 4, 1000, MPI_INT, next, 1, WORLD, MPI_INFO_NULL, &requests[0]);
  MPI_Precv_init(got, 4, 1000, MPI_INT, previous, 1, WORLD, MPI_INFO_NULL, &requests[1]);
  MPI_Startall(2, requests);
  shared = requests[0];
  for (intptr_t i = 0; i < 4; i++) pthread_create(&threads[i], NULL, mark, (void *)i);
  MPI_Waitall(2, requests, (MPI_Status[2]){0});
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
  CONSUME(got, 4000, previous);
  MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]), free(data);
}

#ifndef MPI_ABI_VERSION
TEST(the_vendors_counts_have_64_bits) {
  int item;
  MPI_Request request;
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  CHECK(MPI_Psend_init(&item, 4, (MPI_Count)1 << 62, MPI_INT, next, 0, WORLD, MPI_INFO_NULL, &request) ==
        MPI_ERR_COUNT);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}
#endif
