/* Each function of nccl.h becomes a jump to the entry point with its number. */
#define NUMBERED(name, index) ENTRY(name, p##name, index)
#define WEFT_NCCL(result, name, arguments) NUMBERED(name, __COUNTER__)
#define WEFT_NCCL_FACADE

#include <nccl.h>
