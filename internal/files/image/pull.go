package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/atomicfile"
	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/files/tasklog"
)

// usualExpansion is about how much larger an image is unpacked than compressed.
const usualExpansion = 2

// pull fills a draft, whose lock its caller holds. It fetches the layers that the draft lacks, and then
// unpacks them all.
type pull struct {
	cache Cache
	want  Request
	draft string

	mu          sync.Mutex
	phase       string
	done, total int64 // bytes of layers in this phase
	status      string
}

func (p *pull) run(ctx context.Context) error {
	var found *description
	err := persist(ctx, p.report, func() (err error) {
		found, err = p.fetch(ctx)
		return err
	})
	if err != nil {
		return err
	}
	size, err := p.unpack(ctx, found.layers)
	if err != nil {
		return err
	}
	p.cache.Trim(size)
	config, err := json.Marshal(Config{Env: found.config.Config.Env, Dir: found.config.Config.WorkingDir, Size: size})
	if err != nil {
		return err
	}
	return errors.Join(
		os.RemoveAll(p.layersFolder()),
		os.WriteFile(filepath.Join(p.draft, configName), config, 0o600),
		os.MkdirAll(filepath.Join(p.draft, usersName), 0o700),
		os.WriteFile(passOf(p.draft, p.want.User), nil, 0o600),
		syncDisk(p.draft), // otherwise a power cut could leave an image of empty files
	)
}

// persist calls try until it meets no outage, or ctx ends.
func persist(ctx context.Context, report func(string), try func() error) error {
	for backoff := (pace.Backoff{First: time.Second, Max: time.Minute}); ; {
		err := try()
		if !IsOutage(err) || ctx.Err() != nil {
			return err
		}
		report(fmt.Sprintf("waiting for its registry: %.300v", err))
		if !backoff.Wait(ctx) {
			return ctx.Err()
		}
	}
}

func (p *pull) layersFolder() string { return filepath.Join(p.draft, "layers") }

func (p *pull) pathOf(l layer) string { return filepath.Join(p.layersFolder(), hashed(l.name)) }

func (p *pull) limit() int64 { return min(MaxSize, p.cache.Budget) }

func (p *pull) fetch(ctx context.Context) (*description, error) {
	from, err := openSource(p.want.Ref, p.want.Access)
	if err != nil {
		return nil, err
	}
	found, err := from.describe(ctx)
	switch {
	case err != nil:
		return nil, err
	case found.config.Architecture != runtime.GOARCH:
		return nil, fmt.Errorf("it is for %s, and this node is %s", found.config.Architecture, runtime.GOARCH)
	case sizeOf(found.layers) > p.limit():
		return nil, tooLarge(p.limit())
	}
	p.cache.Trim(usualExpansion * sizeOf(found.layers))
	if err := os.MkdirAll(p.layersFolder(), 0o700); err != nil {
		return nil, err
	}
	var lacking []layer
	for _, each := range found.layers {
		if _, err := os.Stat(p.pathOf(each)); err != nil && !slices.ContainsFunc(lacking, func(l layer) bool { return l.name == each.name }) {
			lacking = append(lacking, each)
		}
	}
	p.begin("fetching", sizeOf(found.layers)-sizeOf(lacking), sizeOf(found.layers))
	return found, from.fetch(ctx, lacking, func(l layer, content io.Reader) error { return p.save(l, interruptible{ctx, content}) })
}

func sizeOf(layers []layer) (size int64) {
	for _, each := range layers {
		size += each.size
	}
	return size
}

func (p *pull) save(l layer, content io.Reader) error {
	file, err := os.Create(p.pathOf(l) + ".part")
	if err != nil {
		return err
	}
	defer file.Close()
	written, err := io.Copy(file, io.TeeReader(io.LimitReader(content, l.size+1), p))
	if err != nil {
		return err
	} else if written != l.size {
		return fmt.Errorf("its layer %s does not have the stated size", l.name)
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return os.Rename(file.Name(), p.pathOf(l))
}

// unpack returns the size of the image's files.
func (p *pull) unpack(ctx context.Context, layers []layer) (int64, error) {
	root := filepath.Join(p.draft, filesName)
	if err := os.RemoveAll(root); err != nil {
		return 0, err
	}
	files, err := newTree(root, p.want.Owner, p.limit())
	if err != nil {
		return 0, err
	}
	p.begin("unpacking", 0, sizeOf(layers))
	for i, each := range layers {
		file, err := os.Open(p.pathOf(each))
		if err == nil {
			err = files.apply(ctx, io.TeeReader(file, p), each.diffID)
			file.Close()
		}
		if err != nil {
			return 0, fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return files.size, nil
}

func (p *pull) begin(phase string, done, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.phase, p.done, p.total = phase, done, max(total, 1)
}

// Write counts the bytes of a layer as done. It fails if the disk is nearly full, so that a pull leaves
// room for logs and a database.
func (p *pull) Write(data []byte) (int, error) {
	const checkEvery = 8 << 20
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.done
	p.done += int64(len(data))
	p.report(fmt.Sprintf("%s, %d%% of %s", p.phase, 100*p.done/p.total, formatSize(p.total)))
	if before/checkEvery != p.done/checkEvery {
		if err := tasklog.CheckReserve(p.draft); err != nil {
			return 0, fmt.Errorf("%w: %w", ErrNoRoom, err)
		}
	}
	return len(data), nil
}

// ErrNoRoom means that the cache's disk is too full for an image.
var ErrNoRoom = errors.New("the node has no room for it")

// report tells the requester, and the processes that wait for the same image, how far the pull has come.
func (p *pull) report(status string) {
	if status == p.status {
		return
	}
	p.status = status
	p.want.Progress(status)
	path := filepath.Join(p.draft, statusName)
	_ = atomicfile.WriteVia(path+".part", path, []byte(status)) // the pull itself meets any trouble with the disk
}
