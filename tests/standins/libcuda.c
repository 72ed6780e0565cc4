/* The few calls of NVIDIA's libcuda.so.1 that start CUDA, with its codes and its order of calls.
 *
 * Built with -DFAILS='"cuInit"' -DCODE=999, that call gives that code; with code 0 it hangs. With
 * -DONCE it fails only in the first process, as while the Fabric Manager starts.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int started;

static int outcome(const char *call) {
    if (strcmp(call, FAILS)) return 0;
#ifdef ONCE
    char mark[4096];
    snprintf(mark, sizeof mark, "%s/cuda-has-failed", getenv("HOME"));
    if (open(mark, O_CREAT | O_EXCL, 0600) < 0) return 0;
#endif
    if (!CODE) sleep(600);
    return CODE;
}

int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    int code = flags ? 1 : visible && !*visible ? 100 : outcome("cuInit");
    started = !code;
    return code;
}

int cuDeviceGetCount(int *count) {
    if (!started) return 3;
    *count = COUNT;
    return 0;
}

int cuDeviceGet(int *device, int number) {
    if (!started) return 3;
    if (number < 0 || number >= COUNT) return 101;
    *device = number;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    if (!started) return 3;
    if (device < 0 || device >= COUNT) return 101;
    *context = &started;
    /* Only the last card is at fault. */
    return device == COUNT - 1 ? outcome("cuDevicePrimaryCtxRetain") : 0;
}

int cuGetErrorName(int code, const char **name) {
    *name = code == 46    ? "CUDA_ERROR_DEVICE_UNAVAILABLE"
            : code == 802 ? "CUDA_ERROR_SYSTEM_NOT_READY"
            : code == 999 ? "CUDA_ERROR_UNKNOWN"
                          : NULL;
    return *name ? 0 : 1;
}
