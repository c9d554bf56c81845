"""Prints which CUDA's packages suit this machine, 12 or 13, or nothing if it has no NVIDIA driver.

The Makefile asks before anything is installed, so this uses the standard library alone.
"""

import ctypes

MAJOR, MINOR = 75, 76  # a device's attributes
OLDEST_FOR_13 = (7, 5)


def release():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ""

    def ask(function, *args):
        answer = ctypes.c_int()
        function(ctypes.byref(answer), *args)
        return answer.value

    if 0 < ask(driver.cuDriverGetVersion) < 13000:
        return "12"
    driver.cuInit(0)
    gpus = [ask(driver.cuDeviceGet, ordinal) for ordinal in range(ask(driver.cuDeviceGetCount))]
    capabilities = [tuple(ask(driver.cuDeviceGetAttribute, part, gpu) for part in (MAJOR, MINOR)) for gpu in gpus]
    return "12" if any((7, 0) <= capability < OLDEST_FOR_13 for capability in capabilities) else "13"


if __name__ == "__main__":
    print(release())
