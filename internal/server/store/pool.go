package store

import "time"

// Source is a pool under one version of its settings. It is kept until its engine has nothing left.
type Source struct {
	Pool       string
	Generation int // tells it from the pool's other sources
	Partition  string
	Engine     string // the engine's settings, as JSON
	Recipe     string // a hash of the other settings that shape its workers
	Memory     string // what the engine has saved for itself
	Used       bool   // it has ever had a worker
}

// PoolWorker is a worker that has been provisioned for a pool. Its token is good for as long as it is
// stored.
type PoolWorker struct {
	Node       string
	Pool       string
	Generation int
	Set        string
	Asked      time.Time
	TokenID    string
	TokenHash  []byte
}

var sources = newTable("pool_sources",
	[]column[Source]{
		{"pool", func(r *Source) any { return &r.Pool }},
		{"generation", func(r *Source) any { return &r.Generation }},
	},
	[]column[Source]{
		{"partition_name", func(r *Source) any { return &r.Partition }},
		{"engine", func(r *Source) any { return &r.Engine }},
		{"recipe", func(r *Source) any { return &r.Recipe }},
		{"used", func(r *Source) any { return &r.Used }},
	},
	[]column[Source]{
		{"memory", func(r *Source) any { return &r.Memory }},
	},
)

var poolWorkers = newTable("pool_loans",
	[]column[PoolWorker]{
		{"node", func(r *PoolWorker) any { return &r.Node }},
	},
	[]column[PoolWorker]{
		{"pool", func(r *PoolWorker) any { return &r.Pool }},
		{"generation", func(r *PoolWorker) any { return &r.Generation }},
		{"set_name", func(r *PoolWorker) any { return &r.Set }},
		{"token_id", func(r *PoolWorker) any { return &r.TokenID }},
		{"token_hash", func(r *PoolWorker) any { return &r.TokenHash }},
	},
	[]column[PoolWorker]{
		{"asked", func(r *PoolWorker) any { return instant{&r.Asked} }},
	},
)

// Sources returns every source.
func (r Reader) Sources() ([]Source, error) { return sources.list(r.conn, "ORDER BY pool, generation") }

// PoolWorkers returns the workers of all pools, the oldest first.
func (r Reader) PoolWorkers() ([]PoolWorker, error) {
	return poolWorkers.list(r.conn, "ORDER BY asked, node")
}

// SaveSource stores a new source, or the Memory of one that is stored.
func (s *Store) SaveSource(source Source) error {
	var b batch
	sources.save(&b, []Source{source}, nil)
	return s.write(b)
}

// DeleteSource forgets a source that has no workers.
func (s *Store) DeleteSource(source Source) error {
	return s.write(batch{{sources.deleteSQL, []any{source.Pool, source.Generation}}})
}

// ChangePoolWorkers stores the new workers of one source, and forgets those that have ended.
func (s *Store) ChangePoolWorkers(begun, ended []PoolWorker) error {
	var b batch
	poolWorkers.save(&b, ended, func(*PoolWorker) bool { return true })
	poolWorkers.save(&b, begun, nil)
	if len(begun) > 0 {
		b.add("UPDATE pool_sources SET used = TRUE WHERE pool = $1 AND generation = $2", &begun[0].Pool, &begun[0].Generation)
	}
	return s.write(b)
}
