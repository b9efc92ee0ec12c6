// Package wire holds allot's two internal protocols: a worker's with its server,
// and a supervisor's with its worker and its task.
//
// A supervisor outlives upgrades of its worker, and a worker those of its server,
// so messages only ever gain fields.
package wire

// Protocol is the version that a worker gives in its Hello. It rises when an
// older server would misunderstand a newer worker.
const Protocol = 1
