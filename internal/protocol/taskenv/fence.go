package taskenv

const (
	// NodeGPUs lists the addresses that a task's GPUs have on its node, outside any fence.
	NodeGPUs = "ALLOT_NODE_GPU"
	// OwnFence gives each member of a gang a fence of its own, if the job sets it. A task has the variable
	// only if it is behind that fence.
	OwnFence = "ALLOT_OWN_FENCE"
)
