/* What holds with no GPU. */
#include "ranks.h"

#define REFUSED(call, code, phrase) REQUIRE((call) == (code) && strstr(ncclGetLastError(NULL), phrase))

int main(void) {
  ncclUniqueId id, other, blank = {0};
  ncclConfig_t config = {0};
  int version;
  NCCL(pncclGetVersion(&version));
  REQUIRE(version == NCCL_VERSION_CODE && version == NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH));
  NCCL(ncclGetUniqueId(&id));
  NCCL(ncclGetUniqueId(&other));
  REQUIRE(memcmp(&id, &other, sizeof id) && strstr(ncclGetErrorString(ncclInvalidUsage), "usage"));

  REFUSED(ncclGetVersion(NULL), ncclInvalidArgument, "null");
  REFUSED(ncclCommInitRank(&comm, 1, blank, 0), ncclInvalidArgument, "unique id");
  REFUSED(ncclCommInitRank(&comm, 2, id, 2), ncclInvalidArgument, "rank 2 is not one of 2");
  REFUSED(ncclCommInitRank(&comm, 8193, id, 0), ncclInvalidArgument, "limit of 8192");
  REFUSED(ncclCommInitRankConfig(&comm, 1, id, 0, &config), ncclInvalidArgument, "NCCL_CONFIG_INITIALIZER");
  REFUSED(ncclCommInitRank(&comm, 1, id, 0), ncclUnhandledCudaError, "ncclCommInitRank");
  REFUSED(ncclCommCount((ncclComm_t)&id, &version), ncclInvalidArgument, "communicator");
  REFUSED(ncclCommRevoke(comm, 0), ncclInvalidUsage, "ncclCommRevoke: Weft does not have");
  NCCL(ncclCommAbort(comm));
  setenv("WEFT_GPU_SHARE", "0", 1);
  REFUSED(ncclCommInitRank(&comm, 1, id, 0), ncclInvalidUsage, "from 1 to 100");

  REFUSED(ncclGroupEnd(), ncclInvalidUsage, "no group");
  NCCL(ncclGroupStart());
  REFUSED(ncclSend(NULL, 0, ncclInt, 0, NULL, NULL), ncclInvalidArgument, "ncclSend");
  REFUSED(ncclGroupEnd(), ncclInvalidArgument, "ncclGroupEnd: the communicator");
  NCCL(ncclGroupStart());
  NCCL(ncclGroupEnd());
  puts("passed");
}
