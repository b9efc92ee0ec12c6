package store

import "time"

// Source is a pool under one version of its settings. It is kept until its engine has nothing left.
type Source struct {
	Pool       string
	Generation int // tells it from the pool's other sources
	Partition  string
	Engine     string // its settings, as JSON
	Recipe     string // changes with whatever else makes its workers what they are
	Memory     string // the engine's own
	Used       bool   // it has ever had a loan
}

// Loan is a borrowed worker. Its token is good for as long as it is stored.
type Loan struct {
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

var loans = newTable("pool_loans",
	[]column[Loan]{
		{"node", func(r *Loan) any { return &r.Node }},
	},
	[]column[Loan]{
		{"pool", func(r *Loan) any { return &r.Pool }},
		{"generation", func(r *Loan) any { return &r.Generation }},
		{"set_name", func(r *Loan) any { return &r.Set }},
		{"token_id", func(r *Loan) any { return &r.TokenID }},
		{"token_hash", func(r *Loan) any { return &r.TokenHash }},
	},
	[]column[Loan]{
		{"asked", func(r *Loan) any { return instant{&r.Asked} }},
	},
)

// Sources returns every source.
func (r Reader) Sources() ([]Source, error) { return sources.list(r.conn, "ORDER BY pool, generation") }

// Loans returns every loan, the oldest first.
func (r Reader) Loans() ([]Loan, error) { return loans.list(r.conn, "ORDER BY asked, node") }

// SaveSource stores a new source, or the Memory of one that is stored.
func (s *Store) SaveSource(source Source) error {
	var b batch
	sources.save(&b, []Source{source}, nil)
	return s.write(b)
}

// DeleteSource forgets a source that has no loans.
func (s *Store) DeleteSource(source Source) error {
	var b batch
	sources.save(&b, []Source{source}, func(*Source) bool { return true })
	return s.write(b)
}

// ChangeLoans stores new loans of one source, and forgets those that have ended.
func (s *Store) ChangeLoans(begun, ended []Loan) error {
	var b batch
	loans.save(&b, ended, func(*Loan) bool { return true })
	loans.save(&b, begun, nil)
	if len(begun) > 0 {
		b.add("UPDATE pool_sources SET used = TRUE WHERE pool = $1 AND generation = $2", &begun[0].Pool, &begun[0].Generation)
	}
	return s.write(b)
}
