package config

import "github.com/allot/allot/internal/config/yamlkeys"

// Slurm is what the names in batch scripts mean, where they are not allot's own.
type Slurm struct {
	Names []SlurmName
	// IgnoreUnknown says whether other names are passed over or refused. If it is nil, only a personal
	// cluster passes over them.
	IgnoreUnknown *bool
}

// SlurmName is one name, and the job keys that it stands for.
type SlurmName struct {
	Kind, Name string // Kind is the key under which it is listed

	Queue, Partition string
	Require          map[string]string
	GPUModels        []string
}

var parseUnknownNames = yamlkeys.Choice(map[string]bool{"ignore": true, "refuse": false}, "%q is neither ignore nor refuse")

func (s *Slurm) read(v yamlkeys.Value) {
	var table yamlkeys.Table
	for _, kind := range []string{"partitions", "accounts", "qos", "constraints", "gpu_types"} {
		table = append(table, yamlkeys.Key{Name: kind, Read: func(v yamlkeys.Value) {
			for _, entry := range v.Entries() {
				s.Names = append(s.Names, readSlurmName(kind, entry))
			}
		}})
	}
	table = append(table, yamlkeys.Key{Name: "unknown_names", Read: func(v yamlkeys.Value) {
		s.IgnoreUnknown = new(yamlkeys.Parse(v, parseUnknownNames))
	}})
	table.Read(v.Fields(table.Keys()))
}

func readSlurmName(kind string, v yamlkeys.Value) SlurmName {
	name := SlurmName{Kind: kind, Name: v.Key}
	table := yamlkeys.Table{yamlkeys.Into("gpu_model", &name.GPUModels, yamlkeys.Value.Words)}
	if kind != "gpu_types" {
		table = append(table, yamlkeys.Key{Name: "require", Read: func(v yamlkeys.Value) { name.Require = yamlkeys.MergeTexts(nil, v) }})
	}
	if kind != "gpu_types" && kind != "constraints" {
		table = append(table, yamlkeys.Into("queue", &name.Queue, yamlkeys.Value.Word), yamlkeys.Into("partition", &name.Partition, yamlkeys.Value.Word))
	}
	table.Read(v.Fields(table.Keys()))
	return name
}
