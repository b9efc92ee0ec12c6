package spark

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/allot/allot/internal/model/resource"
)

// Component is a part of Spark that has resources, and the prefix of its keys.
type Component string

// The components of Spark.
const (
	Worker   Component = "spark.worker"
	Driver   Component = "spark.driver"
	Executor Component = "spark.executor"
	Task     Component = "spark.task"
)

// The keys by which the processes of one host share its devices.
const (
	CoordinateKey   = "spark.resources.coordinate.enable"
	ResourcesDirKey = "spark.resources.dir"
)

// The fields that may follow COMPONENT.resource.NAME in a key. Count and addresses come from the drafts
// before Spark 3.0.
const (
	amountField    = "amount"
	scriptField    = "discoveryScript"
	vendorField    = "vendor"
	countField     = "count"
	addressesField = "addresses"
)

// ResourcesFileKey returns the key that names c's resources file.
func (c Component) ResourcesFileKey() string { return c.key("resourcesFile") }

func (c Component) key(name string) string { return string(c) + "." + name }

func (c Component) resourcePrefix() string { return string(c) + ".resource." }

// Request is what a component's keys say about one kind of device.
type Request struct {
	Component Component
	Name      resource.Name
	Spelling  string   // the name as the keys have it, which a script must repeat
	Amount    int      // zero if none is asked for
	Script    string   // the path of the discovery script, if any
	Vendor    string   // the domain of the Kubernetes device plugin, if given
	Addresses []string // nil unless the keys list them
}

// ScriptKey returns the key that sets r.Script.
func (r Request) ScriptKey() string { return r.key(scriptField) }

func (r Request) key(field string) string {
	return r.Component.resourcePrefix() + r.Spelling + "." + field
}

// Requests returns what component's keys ask for, by kind of device.
func (c Conf) Requests(component Component) (map[resource.Name]Request, error) {
	return read(c, func(r *reader) map[resource.Name]Request { return r.requests(component) })
}

func (r *reader) requests(component Component) map[resource.Name]Request {
	requests := map[resource.Name]Request{}
	for _, request := range r.named(component) {
		r.fill(&request)
		requests[request.Name] = request
	}
	return requests
}

// named returns a request for each kind of device that component's keys mention. Only its
// Component, Name and Spelling are set.
func (r *reader) named(component Component) (requests []Request) {
	spellings := map[resource.Name]string{}
	for _, key := range slices.Sorted(maps.Keys(r.Conf)) {
		rest, ok := strings.CutPrefix(key, component.resourcePrefix())
		if !ok {
			continue
		}
		domain, plain, hasDomain := strings.Cut(rest, "/")
		spelling, _, hasField := strings.Cut(rest, ".")
		name, err := parseDeviceName(spelling)
		switch earlier, seen := spellings[name]; {
		case hasDomain && strings.Contains(domain, "."):
			r.fail("%s: a resource's name ends at its first dot: write %s", key, component.resourcePrefix()+plain)
		case !hasField:
			r.fail("%s is not a whole key: write %[1]s.%s", key, amountField)
		case err != nil:
			r.fail("%s: %w", key, err)
		case !seen:
			spellings[name] = spelling
			requests = append(requests, Request{Component: component, Name: name, Spelling: spelling})
		case earlier != spelling:
			r.fail("%s: other keys spell %s as %s; use one spelling", key, spelling, earlier)
		}
	}
	return requests
}

func (r *reader) failWithoutAmount(request Request) {
	r.fail("%s has settings but no amount: set %s", request.Spelling, request.key(amountField))
}

// fill reads the remaining fields of a request that named has returned.
func (r *reader) fill(request *Request) {
	const advice = ", which is not a whole number of devices"
	amountKey, countKey, listKey := request.key(amountField), request.key(countField), request.key(addressesField)
	amount := r.integer(amountKey, math.MinInt32, advice)
	count := r.integer(countKey, math.MinInt32, advice)
	if r.has(listKey) {
		addresses, err := SplitAddresses(r.Conf[listKey])
		if err != nil {
			r.fail("%s: %w", listKey, err)
		} else if r.has(countKey) && count != len(addresses) {
			r.fail("%s is %d, but %s lists %d", countKey, count, listKey, len(addresses))
		}
		request.Addresses = addresses
	}
	switch {
	case r.has(amountKey) && amount <= 0:
		request.Addresses = nil
	case r.has(amountKey):
		request.Amount = amount
	case r.has(countKey):
		request.Amount = max(count, 0)
	case !r.has(listKey):
		r.failWithoutAmount(*request)
	}
	request.Script, request.Vendor = r.Conf[request.ScriptKey()], r.Conf[request.key(vendorField)]
}

func parseDeviceName(text string) (resource.Name, error) {
	name, err := resource.ParseName(text)
	if err == nil && !name.IsDevice() {
		return "", fmt.Errorf("%s is not a kind of device, and has no addresses", text)
	}
	return name, err
}
