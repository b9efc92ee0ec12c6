package taskenv

// Variables that keep a task within its share of a GPU.
const (
	JAXFraction    = "XLA_CLIENT_MEM_FRACTION"
	JAXOldFraction = "XLA_PYTHON_CLIENT_MEM_FRACTION" // JAX fails if both fractions are set
	JAXPreallocate = "XLA_PYTHON_CLIENT_PREALLOCATE"
	TFGrowth       = "TF_FORCE_GPU_ALLOW_GROWTH"
	MPSMemory      = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"
	MPSThreads     = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
)
