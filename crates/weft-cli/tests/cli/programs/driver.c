/* A stand-in for the questions that the tools put to NVIDIA's libcuda and NVML. The environment describes the GPUs:
   GPUS lists their buses in CUDA's order, and WIRING is `switched`, `bridged` (NVLink within pairs) or `pcie`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int number(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
static int wired(const char *how) { return getenv("WIRING") && !strcmp(getenv("WIRING"), how); }
static int count(void) { return (strlen(getenv("GPUS")) + 1) / 3; }
static unsigned bus(long gpu) { return strtoul(getenv("GPUS") + 3 * gpu, NULL, 16); }

int cuInit(unsigned flags) { return number("FAILURE", 0); }
int cuDriverGetVersion(int *version) { return *version = number("VERSION", 12080), 0; }
int cuDeviceGetCount(int *gpus) { return *gpus = count(), 0; }
int cuDeviceGetName(char *name, int len, int gpu) { return snprintf(name, len, "Stand-in"), 0; }
int cuDeviceGetPCIBusId(char *name, int len, int gpu) { return snprintf(name, len, "0000:%02X:00.0", bus(gpu)), 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int gpu) { return *bytes = 48ul << 30, 0; }

int cuDeviceGetAttribute(int *value, int attribute, int gpu) {
    *value = attribute == 75 ? number("CAPABILITY", 8) : attribute == 18 ? bus(gpu) == 0 : 0;
    return 0;
}

/* Over PCIe, peer access ends at the package. */
int cuDeviceGetP2PAttribute(int *value, int attribute, int from, int to) {
    int nvlink = wired("switched") || (wired("bridged") && from / 2 == to / 2);
    *value = nvlink || (attribute == 2 && (bus(from) < 0x80) == (bus(to) < 0x80));
    return from == to;
}

int nvmlInit_v2(void) { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *name, long *gpu) {
    for (*gpu = 0; *gpu < count(); ++*gpu)
        if (bus(*gpu) == strtoul(name + 5, NULL, 16)) return 0;
    return 6;
}

int nvmlDeviceGetNvLinkState(long gpu, unsigned link, int *active) {
    *active = wired("switched") || (wired("bridged") && link < 4);
    return link < 12 ? 0 : 2;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(long gpu, unsigned link, unsigned *remote) {
    memset(remote, 0, 68);
    remote[5] = wired("switched") ? 0xd3 + link / 2 : bus(gpu ^ 1);
    return 0;
}
