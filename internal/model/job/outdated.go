package job

// NeedsCurrentWorker reports whether a worker of the release before would run one of s's stages wrongly.
// Such a worker deletes a snapshot's copy, with what the task wrote there.
func (s *Spec) NeedsCurrentWorker(stage *Stage) bool {
	return s.Snapshot != "" || stage.NeedsCurrentWorker()
}
