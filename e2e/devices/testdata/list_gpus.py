"""Prints the UUIDs of the GPUs that CUDA shows, in its order. It needs only NVIDIA's driver."""

import ctypes
import uuid

driver = ctypes.CDLL("libcuda.so.1")
count = ctypes.c_int()
if driver.cuInit(0) == 0:
    driver.cuDeviceGetCount(ctypes.byref(count))
found = []
for ordinal in range(count.value):
    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    driver.cuDeviceGet(ctypes.byref(device), ordinal)
    driver.cuDeviceGetUuid(raw, device)
    found.append(f"GPU-{uuid.UUID(bytes=raw.raw)}")
print(*found)
