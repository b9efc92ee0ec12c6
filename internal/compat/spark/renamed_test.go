package spark

import (
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/resource"
)

func TestOlderNamesCountAsInSpark(t *testing.T) {
	conf := expect.Value(ParseProperties([]byte(`spark.executor.memory 10g
spark.yarn.executor.memoryOverhead 12288
spark.yarn.driver.memoryOverhead   2g
spark.unsafe.offHeap               true
spark.memory.offHeap.size          1g
`)))
	app := expect.Value(Submission{Conf: conf}.Application())
	expect.Equal(t, "MiB", []resource.MiB{app.Executor.Overhead, app.Driver.Overhead, app.Executor.OffHeap}, []resource.MiB{12288, 2048, 1024})
	expect.Equal(t, "warnings", len(app.Warnings), 0)
	expect.Equal(t, "a pool's worker", expect.Value(conf.WorkerSize()).Memory(), 23<<10)

	app, given := mustApplication(t, "executor.memoryOverhead=500 yarn.executor.memoryOverhead=9000 yarn.keytab=/k yarn.access.namenodes=hdfs://a")
	expect.Equal(t, "the current name's overhead", app.Executor.Overhead, 500)
	expect.Equal(t, "for Spark", []string{given["spark.kerberos.keytab"], given["spark.kerberos.access.hadoopFileSystems"]}, []string{"/k", "hdfs://a"})
}
