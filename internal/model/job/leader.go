package job

// HasSoleLeader reports whether s is a gang whose rank 0 is the one member of a leader role, as a Spark
// driver is. Such a gang can be interactive: rank 0 has the client's input.
func (s *Stage) HasSoleLeader() bool {
	return len(s.Roles) > 0 && s.Roles[0].Leader && s.Roles[0].Tasks == 1
}

// ResizedBy reports whether the member of s with that rank may resize its own gang.
func (s *Stage) ResizedBy(rank int) bool { return rank == 0 && s.HasSoleLeader() && s.Elastic() }
