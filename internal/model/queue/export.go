package queue

// Options returns the settings that t was built with.
func (t *Tree) Options() Options { return t.options }

// Division returns the part of q's Spec that says how resources are divided. It leaves out q's
// children, its state and who may use it.
func (q *Queue) Division() Spec {
	return Spec{
		Policy: q.Policy, Name: q.Name, Capacity: q.plain.Capacity, Limit: q.plain.Limit,
		Partitions: q.partitions, AllowedPartitions: q.allowed,
	}
}
