"""Takes as many MiB of the first visible GPU as its argument says, until the file `released` exists.

It needs only NVIDIA's driver.
"""

import ctypes
import os
import sys
import time

driver = ctypes.CDLL("libcuda.so.1")


def call(name, *args):
    status = getattr(driver, name)(*args)
    if status != 0:
        sys.exit(f"{name} failed with CUDA error {status}")


device, context, memory = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
call("cuInit", 0)
call("cuDeviceGet", ctypes.byref(device), 0)
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
call("cuCtxSetCurrent", context)
call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(int(sys.argv[1]) << 20))
print("taken", flush=True)
while not os.path.exists("released"):
    time.sleep(0.05)
