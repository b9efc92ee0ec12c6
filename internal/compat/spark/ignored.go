package spark

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// unhonoured lists the settings that have no effect under allot, and why. The first pattern that
// matches a key applies. A pattern with no reason marks keys that do have an effect.
var unhonoured = []struct{ patterns, why string }{
	{RenumberKey + " " + ShareFenceKey, ""},
	{"spark.allot.*", "allot's only keys are " + RenumberKey + " and " + ShareFenceKey},
	{"spark.shuffle.service.* spark.shuffle.push.*", "there is no external shuffle service"},
	{"spark.streaming.dynamicAllocation.*", "allot follows only spark.dynamicAllocation.enabled"},
	{superviseKey + " spark.yarn.maxAppAttempts", "a failed driver ends the job, which `allot retry` runs again"},
	{"spark.*.resource.*.discoveryScript spark.*.resource.*.vendor spark.*.resourcesFile spark.resources.discoveryPlugin " +
		CoordinateKey + " " + ResourcesDirKey + " spark.executorEnv.*_VISIBLE_DEVICES", "allot's workers find the devices, and allot assigns them"},
	{"spark.driver.host spark.driver.bindAddress", "the driver takes its node's address"},
	{SecretKey + " " + SecretKey + ".*", "each job has a secret of its own"},
	{remoteKey, "the application runs on the job's own Spark"},
	{"spark.master.* spark.worker.* spark.deploy.* spark.standalone.*", "allot sets up the job's master and workers"},
	{"spark.yarn.executor.resource.* spark.yarn.driver.resource.*", "ask with spark.executor.resource.* or spark.driver.resource.*"},
	{"spark.yarn.dist.*", "use --files, --jars, --py-files or --archives"},
	{"spark.yarn.appMasterEnv.*", "the driver has the environment of this command"},
	{"spark.yarn.* spark.kubernetes.* spark.mesos.*", "it is for another cluster manager"},
}

func whyUnhonoured(key string) string {
	key = strings.ReplaceAll(key, "/", "_") // path.Match's * does not match a slash
	for _, rule := range unhonoured {
		for pattern := range strings.FieldsSeq(rule.patterns) {
			if matched, _ := path.Match(pattern, key); matched {
				return rule.why
			}
		}
	}
	return ""
}

func ignored(key, why string) string { return fmt.Sprintf("%s is ignored: %s", key, why) }

// dropUnhonoured removes the settings that have no effect. It returns a warning for each, unless the
// setting only turns off something that is off anyway.
func (c Conf) dropUnhonoured() (warnings []string) {
	for _, key := range slices.Sorted(maps.Keys(c)) {
		why := whyUnhonoured(key)
		if !strings.HasPrefix(key, "spark.") {
			warnings = append(warnings, ignored(fmt.Sprintf("%.100q", key), `Spark reads only keys that begin with "spark."`))
		} else if why == "" {
			continue
		} else if isSwitch := strings.HasSuffix(key, ".enabled") || key == superviseKey; !isSwitch || !strings.EqualFold(c[key], "false") {
			warnings = append(warnings, ignored(key, why))
		}
		delete(c, key)
	}
	if value, ok := c[AuthenticateKey]; ok && !strings.EqualFold(value, "true") {
		warnings = append(warnings, ignored(AuthenticateKey, "a job's processes always prove that they have its secret"))
	}
	return warnings
}

// dropOlderKeys removes a device's count and list of addresses if it also has an amount, and returns a
// warning for each. It also warns that any other list of addresses is only counted.
func (r *reader) dropOlderKeys(component Component) (warnings []string) {
	for _, request := range r.named(component) {
		amount := request.key(amountField)
		for _, field := range []string{countField, addressesField} {
			switch key := request.key(field); {
			case !r.has(key):
			case r.has(amount):
				warnings = append(warnings, ignored(key, amount+" is set"))
				delete(r.Conf, key)
			case field == addressesField:
				warnings = append(warnings, key+" only says how many devices to take: allot chooses which")
			}
		}
	}
	return warnings
}
