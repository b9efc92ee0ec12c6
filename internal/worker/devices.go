package worker

import "github.com/allot/allot/internal/device"

// sampled takes in each look at the node's GPUs, with the lock held.
func (n *node) sampled(sample device.Sample) {
	n.measureGPUs(sample)
}
