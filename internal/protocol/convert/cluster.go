package convert

import (
	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// NodeToAPI returns a node's status as a message.
func NodeToAPI(node *state.NodeStatus) *allotv1.Node {
	message := &allotv1.Node{
		Name:          node.Name,
		State:         string(node.State),
		Pool:          node.Pool,
		Host:          node.Host,
		Partition:     node.Partition,
		Labels:        node.Labels,
		Cpus:          node.Capacity.CPUs.Float(),
		FreeCpus:      node.FreeCPUs.Float(),
		MemoryMib:     int64(node.Capacity.Memory),
		FreeMemoryMib: int64(node.FreeMemory),
		Attempts:      clamp(node.Attempts),
		Connected:     node.Connected,
		Reason:        node.Note,
		Users:         node.Users,
	}
	for _, device := range node.Devices {
		message.Devices = append(message.Devices, deviceToAPI(&device))
	}
	return message
}

func deviceToAPI(device *state.DeviceStatus) *allotv1.Device {
	message := &allotv1.Device{
		Name:      string(device.Name),
		Address:   device.Address,
		Uuid:      device.UUID,
		Model:     device.Model,
		MemoryMib: int64(device.Memory),
		State:     string(device.State),
		Reason:    device.Note,
		Free:      device.Free.Float(),
		Foreign:   device.Foreign.Float(),
		Holder:    device.Holder,
		Jobs:      Numbers[int64](device.Jobs),
		HeldFor:   Numbers[int64](device.HeldFor),
	}
	for _, share := range device.Shares {
		message.Shares = append(message.Shares, &allotv1.DeviceShare{
			Job: int64(share.Job), User: share.Owner, Stage: share.Stage, Task: int64(share.Task), Amount: share.Amount.Float(),
		})
	}
	return message
}

// QueueToAPI returns a queue's status as a message.
func QueueToAPI(queue *state.QueueStatus) *allotv1.Queue {
	return &allotv1.Queue{
		Path:         queue.Path,
		Partition:    queue.Partition,
		Leaf:         queue.Leaf,
		Draining:     queue.Draining,
		Stopped:      queue.Stopped,
		Guarantee:    vectorToAPI(queue.Guarantee),
		Limit:        vectorToAPI(queue.Limit),
		Used:         vectorToAPI(queue.Used),
		Borrowed:     vectorToAPI(queue.Borrowed),
		Waiting:      vectorToAPI(queue.Waiting),
		RunningTasks: int64(queue.RunningTasks),
		WaitingTasks: int64(queue.WaitingTasks),
	}
}

func vectorToAPI(vector resource.Vector) map[string]float64 {
	amounts := make(map[string]float64, len(vector))
	for name, amount := range vector {
		if name == resource.Memory {
			amounts[string(name)] = float64(amount)
		} else {
			amounts[string(name)] = amount.Float()
		}
	}
	return amounts
}

// PoolToAPI returns a message with a pool's settings.
func PoolToAPI(pool *state.Pool) *allotv1.Pool {
	return &allotv1.Pool{
		Name: pool.Name, Partition: pool.Partition, MaxWorkers: clamp(pool.MaxWorkers), Worker: vectorToAPI(pool.Worker.Vector()),
	}
}
