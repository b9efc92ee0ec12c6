package convert

import (
	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/state"
)

// PoolToAPI returns a message with a pool's settings.
func PoolToAPI(pool *state.Pool) *allotv1.Pool {
	return &allotv1.Pool{Name: pool.Name, Partition: pool.Partition, MaxWorkers: clamp(pool.MaxWorkers), Worker: vectorToAPI(pool.Worker.Vector())}
}
