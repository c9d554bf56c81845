/* Stands in for libcuda.so.1, as far as describing two GPUs and connecting them. The environment gives its answers. */

#include <stdlib.h>
#include <string.h>

static int setting(const char *name) { return atoi(getenv(name) ?: "0"); }

int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = setting("DRIVER_VERSION"); return 0; }
int cuGetErrorName(int status, const char **name) { *name = 0; return 1; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "stand-in"); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 1 << 30; return 0; }
int cuCtxPushCurrent_v2(void *context) { return 0; }
int cuCtxPopCurrent_v2(void **context) { return 0; }
int cuDeviceCanAccessPeer(int *can, int device, int peer) { *can = device != peer; return 0; }
int cuCtxEnablePeerAccess(void *peer, unsigned flags) { return flags ? 1 : setting("PEER_STATUS"); }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == 75 ? setting("ARCHITECTURE") / 10 : attribute == 76 ? setting("ARCHITECTURE") % 10 : 1;
    return 0;
}
