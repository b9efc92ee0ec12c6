package store

import (
	"database/sql/driver"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// use is an attempt's measured use as JSON, and NULL if there is none.
type use struct{ field *job.Use }

type storedUse struct {
	CPUTime        time.Duration   `json:"cpu_ns,omitempty"`
	PeakMemory     resource.MiB    `json:"memory_mib,omitempty"`
	PeakGPUMemory  resource.MiB    `json:"gpu_memory_mib,omitempty"`
	GPUMemoryLimit resource.MiB    `json:"gpu_limit_mib,omitempty"`
	GPUPercent     *int            `json:"gpu_percent,omitempty"`
	CPUs           job.Enforcement `json:"cpus,omitempty"`
	Memory         job.Enforcement `json:"memory,omitempty"`
	GPU            job.Enforcement `json:"gpu,omitempty"`
	Warning        string          `json:"warning,omitempty"`
}

func (v use) Value() (driver.Value, error) {
	if *v.field == (job.Use{}) {
		return nil, nil
	}
	return toJSON(storedUse(*v.field))
}

func (v use) Scan(src any) error {
	if src == nil {
		return nil
	}
	return fromJSON(src, (*storedUse)(v.field))
}
