/* Weft's header for the NCCL interface. Programs built with NVIDIA's work too. */
#ifndef NCCL_H_
#define NCCL_H_

#include <limits.h>
#include <stddef.h>

/* Programs count on getting these from here, but the header works with no toolkit. */
#if !defined(WEFT_NCCL_FACADE) && __has_include(<cuda_runtime.h>)
#include <cuda_runtime.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#else
typedef struct CUstream_st *cudaStream_t;
#endif

/* Weft has every function of this version, and some later ones. */
#define NCCL_MAJOR 2
#define NCCL_MINOR 21
#define NCCL_PATCH 5
#define NCCL_SUFFIX ""
#define NCCL_VERSION_CODE 22105
#define NCCL_VERSION(X, Y, Z) ((X) * ((X) <= 2 && (Y) <= 8 ? 1000 : 10000) + (Y) * 100 + (Z))

#define NCCL_COMM_NULL NULL
#define NCCL_UNIQUE_ID_BYTES 128
#define NCCL_SPLIT_NOCOLOR -1
#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ncclComm *ncclComm_t;
typedef struct ncclWindow_vidmem *ncclWindow_t;
typedef struct ncclSimInfo_v22200 ncclSimInfo_t;
typedef struct {
  char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

typedef enum {
  ncclSuccess,
  ncclUnhandledCudaError,
  ncclSystemError,
  ncclInternalError,
  ncclInvalidArgument,
  ncclInvalidUsage,
  ncclRemoteError,
  ncclInProgress,
  ncclNumResults
} ncclResult_t;

typedef enum { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg, ncclNumOps, ncclMaxRedOp = INT_MAX } ncclRedOp_t;

typedef enum {
  ncclInt8,
  ncclUint8,
  ncclInt32,
  ncclUint32,
  ncclInt64,
  ncclUint64,
  ncclFloat16,
  ncclFloat32,
  ncclFloat64,
  ncclBfloat16,
  ncclFloat8e4m3,
  ncclFloat8e5m2,
  ncclNumTypes,
  ncclChar = ncclInt8,
  ncclInt = ncclInt32,
  ncclHalf = ncclFloat16,
  ncclFloat = ncclFloat32,
  ncclDouble = ncclFloat64
} ncclDataType_t;

typedef enum { ncclScalarDevice, ncclScalarHostImmediate } ncclScalarResidence_t;

/* Weft checks that this was initialised, and needs none of its hints. */
typedef struct ncclConfig_v21700 {
  size_t size;
  unsigned int magic, version;
  int blocking, cgaClusterSize, minCTAs, maxCTAs;
  const char *netName;
  int splitShare;
} ncclConfig_t;

#define NCCL_CONFIG_INITIALIZER \
  {sizeof(ncclConfig_t), 0xcafebeef, NCCL_VERSION_CODE, INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, INT_MIN}

/* Each function has a twin that starts with p, for profilers. The library's exports come from these lines. */
#ifndef WEFT_NCCL
#define WEFT_NCCL(result, name, arguments) \
  result name arguments; \
  result p##name arguments;
#endif

/* clang-format off */
WEFT_NCCL(ncclResult_t, ncclGetVersion, (int *version))
WEFT_NCCL(const char *, ncclGetErrorString, (ncclResult_t result))
WEFT_NCCL(const char *, ncclGetLastError, (ncclComm_t comm))
WEFT_NCCL(void, ncclResetDebugInit, (void))

WEFT_NCCL(ncclResult_t, ncclGetUniqueId, (ncclUniqueId *id))
WEFT_NCCL(ncclResult_t, ncclCommInitRank, (ncclComm_t *comm, int size, ncclUniqueId id, int rank))
WEFT_NCCL(ncclResult_t, ncclCommInitRankConfig,
  (ncclComm_t *comm, int size, ncclUniqueId id, int rank, ncclConfig_t *config))
WEFT_NCCL(ncclResult_t, ncclCommInitRankScalable,
  (ncclComm_t *comm, int size, int rank, int count, ncclUniqueId *ids, ncclConfig_t *config))
WEFT_NCCL(ncclResult_t, ncclCommInitAll, (ncclComm_t *comms, int size, const int *devices))
WEFT_NCCL(ncclResult_t, ncclCommSplit,
  (ncclComm_t comm, int color, int key, ncclComm_t *part, ncclConfig_t *config))
WEFT_NCCL(ncclResult_t, ncclCommShrink,
  (ncclComm_t comm, int *excluded, int count, ncclComm_t *rest, ncclConfig_t *config, int flags))
WEFT_NCCL(ncclResult_t, ncclCommFinalize, (ncclComm_t comm))
WEFT_NCCL(ncclResult_t, ncclCommDestroy, (ncclComm_t comm))
WEFT_NCCL(ncclResult_t, ncclCommAbort, (ncclComm_t comm))
WEFT_NCCL(ncclResult_t, ncclCommGetAsyncError, (ncclComm_t comm, ncclResult_t *error))
WEFT_NCCL(ncclResult_t, ncclCommCount, (ncclComm_t comm, int *size))
WEFT_NCCL(ncclResult_t, ncclCommCuDevice, (ncclComm_t comm, int *device))
WEFT_NCCL(ncclResult_t, ncclCommUserRank, (ncclComm_t comm, int *rank))

WEFT_NCCL(ncclResult_t, ncclMemAlloc, (void **memory, size_t bytes))
WEFT_NCCL(ncclResult_t, ncclMemFree, (void *memory))
WEFT_NCCL(ncclResult_t, ncclCommRegister, (ncclComm_t comm, void *buffer, size_t bytes, void **handle))
WEFT_NCCL(ncclResult_t, ncclCommDeregister, (ncclComm_t comm, void *handle))
WEFT_NCCL(ncclResult_t, ncclRedOpCreatePreMulSum,
  (ncclRedOp_t *op, void *scalar, ncclDataType_t type, ncclScalarResidence_t residence, ncclComm_t comm))
WEFT_NCCL(ncclResult_t, ncclRedOpDestroy, (ncclRedOp_t op, ncclComm_t comm))

WEFT_NCCL(ncclResult_t, ncclAllReduce,
  (const void *send, void *receive, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream))
WEFT_NCCL(ncclResult_t, ncclReduce,
  (const void *send, void *receive, size_t count, ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream))
WEFT_NCCL(ncclResult_t, ncclReduceScatter,
  (const void *send, void *receive, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream))
WEFT_NCCL(ncclResult_t, ncclBroadcast,
  (const void *send, void *receive, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream))
WEFT_NCCL(ncclResult_t, ncclBcast,
  (void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream))
WEFT_NCCL(ncclResult_t, ncclAllGather,
  (const void *send, void *receive, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream))
WEFT_NCCL(ncclResult_t, ncclAlltoAll,
  (const void *send, void *receive, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream))
WEFT_NCCL(ncclResult_t, ncclGather,
  (const void *send, void *receive, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream))
WEFT_NCCL(ncclResult_t, ncclScatter,
  (const void *send, void *receive, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream))
WEFT_NCCL(ncclResult_t, ncclSend,
  (const void *send, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream))
WEFT_NCCL(ncclResult_t, ncclRecv,
  (void *receive, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream))
WEFT_NCCL(ncclResult_t, ncclGroupStart, (void))
WEFT_NCCL(ncclResult_t, ncclGroupEnd, (void))

/* Not built: these return ncclInvalidUsage. */
WEFT_NCCL(ncclResult_t, ncclGroupSimulateEnd, (ncclSimInfo_t *info))
WEFT_NCCL(ncclResult_t, ncclCommRevoke, (ncclComm_t comm, int flags))
WEFT_NCCL(ncclResult_t, ncclCommWindowRegister,
  (ncclComm_t comm, void *buffer, size_t bytes, ncclWindow_t *window, int flags))
WEFT_NCCL(ncclResult_t, ncclCommWindowDeregister, (ncclComm_t comm, ncclWindow_t window))

/* Nor is the device interface, whose header Weft does not have. Its symbols exist so that programs load. */
#ifdef WEFT_NCCL_FACADE
WEFT_NCCL(ncclResult_t, ncclDevCommCreate, ())
WEFT_NCCL(ncclResult_t, ncclDevCommDestroy, ())
WEFT_NCCL(ncclResult_t, ncclGinBarrierCreateRequirement, ())
WEFT_NCCL(ncclResult_t, ncclLsaBarrierCreateRequirement, ())
WEFT_NCCL(ncclResult_t, ncclLLA2ACreateRequirement, ())
WEFT_NCCL(int, ncclLLA2ACalcSlots, ())
WEFT_NCCL(int, ncclTeamRankToLsa, ())
WEFT_NCCL(int, ncclTeamRankToWorld, ())
WEFT_NCCL(ncclTeam_t, ncclTeamWorld, ())
WEFT_NCCL(ncclTeam_t, ncclTeamLsa, ())
WEFT_NCCL(ncclTeam_t, ncclTeamRail, ())
#endif
/* clang-format on */

#ifdef __cplusplus
}
#endif
#endif
