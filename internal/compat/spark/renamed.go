package spark

import "maps"

// renamedKeys are older names that Spark still reads, in Spark's order. Only those are listed that
// allot reads itself, or would otherwise drop as YARN's. Spark handles its other older names.
var renamedKeys = []struct{ older, current string }{
	{"spark.yarn.driver.memoryOverhead", "spark.driver.memoryOverhead"},
	{"spark.yarn.executor.memoryOverhead", "spark.executor.memoryOverhead"},
	{"spark.unsafe.offHeap", offHeapOnKey},
	{"spark.yarn.keytab", "spark.kerberos.keytab"},
	{"spark.yarn.principal", "spark.kerberos.principal"},
	{"spark.yarn.kerberos.relogin.period", "spark.kerberos.relogin.period"},
	{"spark.yarn.access.namenodes", "spark.kerberos.access.hadoopFileSystems"},
	{"spark.yarn.access.hadoopFileSystems", "spark.kerberos.access.hadoopFileSystems"},
}

// withCurrentKeys returns a copy of c without older names. As in Spark, the current name
// wins wherever it was set.
func (c Conf) withCurrentKeys() Conf {
	current := maps.Clone(c)
	for _, key := range renamedKeys {
		if c.has(key.older) && !current.has(key.current) {
			current[key.current] = c[key.older]
		}
		delete(current, key.older)
	}
	return current
}
