package allotv1

// GetParams stands in until job.proto has the field.
func (*Attempt) GetParams() []*Param { return nil }
