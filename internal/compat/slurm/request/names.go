package request

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/option"
	"github.com/allot/allot/internal/compat/slurm/site"
	"github.com/allot/allot/internal/model/resource"
)

// resolveNames applies the partition, the account and the other names that each site chooses for itself.
// A later one's queue replaces an earlier one's, so the account, which tools often guess, comes first.
func (b *builder) resolveNames() error {
	b.apply("--account", b.Account, site.Account(b.Site, b.Account))
	var partition string
	for _, name := range b.Partitions {
		if meaning := site.Partition(b.Site, name); meaning != nil && partition == "" {
			partition = name
			b.apply("--partition", name, meaning)
		}
	}
	if partition == "" {
		b.apply("--partition", strings.Join(b.Partitions, ","), nil)
	} else if len(b.Partitions) > 1 {
		b.note("a job waits in one partition, so it takes %s", partition)
	}
	b.apply("--qos", b.QOS, site.QOS(b.Site, b.QOS))
	b.apply("--reservation", b.Reservation, nil)
	b.apply("--licenses", strings.Join(b.Licenses, ","), nil)
	if !slices.ContainsFunc(b.Clusters, site.IsThisCluster) {
		b.apply("--clusters", strings.Join(b.Clusters, ","), nil)
	}

	queue := site.Queue(b.Site, b.spec.Queue)
	inAllot := cmp.Or(b.stage.Partition, queue.GetDefaultPartition())
	b.stage.Slurm.Partition = cmp.Or(partition, site.PartitionName(inAllot))
	b.stage.Slurm.Account = cmp.Or(b.Account, site.AccountName(queue.GetPath()))
	b.candidates = slices.Clone(b.Site.GetNodes())
	b.keep(func(n *allotv1.Node) bool {
		return n.GetPartition() == inAllot && site.HasLabels(n, b.stage.Require) && (len(n.GetUsers()) == 0 || slices.Contains(n.GetUsers(), b.Site.GetUser()))
	})
	b.resolveNodes()
	b.resolveDevices()
	if err := b.resolveConstraint(); err != nil {
		return fmt.Errorf("--constraint: %w", err)
	}

	switch list := strings.Join(b.unknown, " "); {
	case list == "":
	case b.Site.GetIgnoreUnknownNames():
		b.note("passed over, since this cluster has no such name: %s", list)
	default:
		return errors.New("this cluster has no such name: " + list +
			"; `sinfo -o '%P %f %G'` and `sacctmgr show account` list its own, and `slurm` in the server file can add others")
	}
	return nil
}

// apply gives the job what a name means. A nil meaning is that of an unknown name.
func (b *builder) apply(flag, name string, meaning *allotv1.SiteName) {
	switch {
	case name == "":
		return
	case meaning == nil:
		b.unknown = append(b.unknown, flag+"="+name)
		return
	}
	b.spec.Queue, b.stage.Partition = cmp.Or(meaning.GetQueue(), b.spec.Queue), cmp.Or(meaning.GetPartition(), b.stage.Partition)
	b.require(meaning.GetRequire())
	if models := meaning.GetGpuModels(); len(models) > 0 {
		b.stage.GPUModels = models
	}
}

func (b *builder) require(labels map[string]string) {
	if len(labels) > 0 && b.stage.Require == nil {
		b.stage.Require = map[string]string{}
	}
	maps.Copy(b.stage.Require, labels)
}

func (b *builder) keep(suits func(*allotv1.Node) bool) {
	b.candidates = slices.DeleteFunc(b.candidates, func(n *allotv1.Node) bool { return !suits(n) })
}

func (b *builder) resolveNodes() {
	b.Include = b.nodeNames(b.Include, func(name string) { b.apply("--nodelist", name, nil) })
	b.stage.Nodes = b.Include
	b.stage.ExcludeNodes = b.nodeNames(b.Excluded, func(string) {})
	b.keep(func(n *allotv1.Node) bool {
		return !slices.Contains(b.stage.ExcludeNodes, n.GetName()) && (len(b.Include) == 0 || slices.Contains(b.Include, n.GetName()))
	})
}

// nodeNames returns the nodes that are listed by name or by host, each once.
func (b *builder) nodeNames(listed []string, missing func(name string)) (names []string) {
	known := map[string]string{}
	for _, n := range b.Site.GetNodes() {
		known[n.GetHost()] = n.GetName()
	}
	for _, n := range b.Site.GetNodes() {
		known[n.GetName()] = n.GetName()
	}
	for _, name := range listed {
		if known[name] == "" {
			missing(name)
		} else {
			names = append(names, known[name])
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// resolveDevices applies the GPUs' type, and drops the generic resources that no node has.
func (b *builder) resolveDevices() {
	options := *b.Options
	b.Options = &options
	b.Gres = slices.DeleteFunc(slices.Clone(b.Gres), func(g option.Gres) bool {
		known := g.Name == resource.GPU || g.Amount == 0 || slices.ContainsFunc(b.Site.GetNodes(), func(n *allotv1.Node) bool {
			return slices.ContainsFunc(n.GetDevices(), func(d *allotv1.Device) bool { return d.GetName() == string(g.Name) })
		})
		if !known {
			b.apply("--gres", string(g.Name), nil)
		}
		return !known
	})
	var models []string
	for _, g := range append([]option.Gres{b.GPUs, b.GPUsPerNode, b.GPUsPerSocket, b.GPUsPerTask}, b.Gres...) {
		if g.Name != resource.GPU || g.Model == "" || g.Amount == 0 {
			continue
		}
		if meaning := site.GPUType(b.Site, g.Model); meaning != nil {
			models = append(models, meaning.GetGpuModels()...)
		} else {
			b.unknown = append(b.unknown, "the GPU type "+g.Model)
		}
	}
	if len(models) > 0 {
		b.stage.GPUModels = models
	}
}
