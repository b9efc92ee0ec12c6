package spark

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/model/resource"
)

// Component is a part of Spark that has resources, and the prefix of its keys.
type Component string

// The components.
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

// What may follow COMPONENT.resource.NAME. Count and addresses come from the
// drafts before Spark 3.0.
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
	named, err := c.named(component)
	if err != nil {
		return nil, err
	}
	requests := map[resource.Name]Request{}
	for _, request := range named {
		if err := request.read(c); err != nil {
			return nil, err
		}
		requests[request.Name] = request
	}
	return requests, nil
}

// named returns a request, with only its names, for each kind of device that
// component's keys mention.
func (c Conf) named(component Component) (requests []Request, err error) {
	spellings := map[resource.Name]string{}
	for _, key := range slices.Sorted(maps.Keys(c)) {
		rest, ok := strings.CutPrefix(key, component.resourcePrefix())
		if !ok {
			continue
		}
		if domain, plain, ok := strings.Cut(rest, "/"); ok && strings.Contains(domain, ".") {
			return nil, fmt.Errorf("%s: a resource's name ends at its first dot: write %s", key, component.resourcePrefix()+plain)
		}
		spelling, _, ok := strings.Cut(rest, ".")
		if !ok {
			return nil, fmt.Errorf("%s is not a whole key: write %[1]s.%s", key, amountField)
		}
		name, err := parseDeviceName(spelling)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
		if earlier, ok := spellings[name]; !ok {
			spellings[name] = spelling
			requests = append(requests, Request{Component: component, Name: name, Spelling: spelling})
		} else if earlier != spelling {
			return nil, fmt.Errorf("%s: other keys spell %s as %s; use one spelling", key, spelling, earlier)
		}
	}
	return requests, nil
}

func (r Request) noAmount() error {
	return fmt.Errorf("%s has settings but no amount: set %s", r.Spelling, r.key(amountField))
}

func (r *Request) read(conf Conf) error {
	amount, hasAmount, err := conf.integer(r.key(amountField))
	if err != nil {
		return err
	}
	count, hasCount, err := conf.integer(r.key(countField))
	if err != nil {
		return err
	}
	list, hasList := conf[r.key(addressesField)]
	if hasList {
		r.Addresses, err = SplitAddresses(list)
		if err != nil {
			return fmt.Errorf("%s: %w", r.key(addressesField), err)
		}
		if hasCount && count != len(r.Addresses) {
			return fmt.Errorf("%s is %d, but %s lists %d", r.key(countField), count, r.key(addressesField), len(r.Addresses))
		}
	}
	switch {
	case hasAmount:
		r.Amount = max(amount, 0)
	case hasCount:
		r.Amount = max(count, 0)
	case !hasList:
		return r.noAmount()
	}
	if hasAmount && r.Amount == 0 {
		r.Addresses = nil
	}
	r.Script, r.Vendor = conf[r.ScriptKey()], conf[r.key(vendorField)]
	return nil
}

// integer reads a key as Java's Integer.parseInt would.
func (c Conf) integer(key string) (value int, set bool, err error) {
	text, ok := c[key]
	if !ok {
		return 0, false, nil
	}
	parsed, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return 0, true, fmt.Errorf("%s is %q, which is not a whole number of devices", key, text)
	}
	return int(parsed), true, nil
}

func parseDeviceName(text string) (resource.Name, error) {
	name, err := resource.ParseName(text)
	if err == nil && !name.IsDevice() {
		return "", fmt.Errorf("%s is not a kind of device, and has no addresses", text)
	}
	return name, err
}
