package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/allocation"
	"github.com/allot/allot/internal/compat/slurm/filename"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/duplex"
	"github.com/allot/allot/internal/protocol/launch"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	// ownerWait is how long an allocation without a script waits for the command that asked for it.
	ownerWait = 2 * time.Minute
	// lookupTime bounds the test of whether the nodes' names resolve.
	lookupTime = 2 * time.Second
	// maxBatchStreams is maxStreams for an allocation, in which each srun and each of its tasks has a stream.
	maxBatchStreams = 4 * job.MaxTasksPerNode
)

// holdCommand is the first process of an attempt that only holds its node. It exits with the code that
// it reads.
var holdCommand = []string{"/bin/sh", "-c", `read -r code || code=1; exit "$code"`, "allot-hold"}

// batch is an attempt's part in an allocation of Slurm's.
type batch struct {
	*wire.Batch

	facts  launch.Supervisor
	dir    string // it has the script, and Slurm's commands
	holder *input // the stdin of holdCommand; nil if there is a script
	orphan *time.Timer
	steps  *steps        // nil unless the attempt is the leader
	closed chan struct{} // closed once the attempt has ended
}

// beginBatch makes the files that an allocation needs on this node, and adds to facts what its launch
// needs to know.
func (s *supervisor) beginBatch(a *attempt, message *wire.Launch, user identity, facts *launch.Supervisor) error {
	b := &batch{Batch: message.Batch, orphan: stoppedTimer(), closed: make(chan struct{})}
	a.batch = b
	if b.Position == 0 {
		b.Allocation.ByHost = needsHosts(b.Allocation.Nodes)
		self := &Inside{Attempt: a.id, socket: s.folder.socket(s.id)}
		b.steps = newSteps(b.Allocation, func(step *allotv1.Step) { b.killStep(self, step) })
	}
	dir, err := s.folder.makeBatchFolder(s.id, user, facts.Binary)
	b.dir = dir
	if err == nil && b.Script != "" {
		message.Args, err = writeScript(dir, b.Script, message.Args[1:], user)
	} else {
		message.Args = holdCommand
	}
	if err != nil {
		return BlameNode(fmt.Errorf("cannot make a folder for the job's script: %w", err))
	}
	facts.SlurmCommands = dir
	facts.NameAllocation = func(env *taskenv.Env) { allocation.NameNode(env, b.Allocation, b.Position) }
	b.facts = *facts
	return nil
}

// needsHosts reports whether nodes on different machines cannot find each other by name, as scripts and
// frameworks expect to.
func needsHosts(nodes []*allotv1.AllocatedNode) bool {
	hosts := map[string]bool{}
	for _, node := range nodes {
		hosts[node.Host] = true
	}
	if len(nodes) == 1 || len(hosts) < len(nodes) {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookupTime)
	defer cancel()
	// A machine often knows only its own name, so the last node is tried too.
	return slices.ContainsFunc([]*allotv1.AllocatedNode{nodes[0], nodes[len(nodes)-1]}, func(node *allotv1.AllocatedNode) bool {
		_, err := net.DefaultResolver.LookupHost(ctx, node.Name)
		return err != nil
	})
}

// publicBatches is where root keeps the scripts of other users, who cannot enter a worker's folder.
const publicBatches = "/var/cache/allot/allocations"

// batchFolders returns where a supervisor keeps an allocation's script and Slurm's commands: for its own
// user, and for another.
func (f Folder) batchFolders(id ID) (own, public string) {
	return f.file(id, ".allocation"), filepath.Join(publicBatches, id.String())
}

// makeBatchFolder makes a folder with Slurm's commands, which the job's user can enter but not change.
func (f Folder) makeBatchFolder(id ID, user identity, binary string) (string, error) {
	defer unix.Umask(unix.Umask(0o022))
	dir, public := f.batchFolders(id)
	if user.credential != nil {
		dir = public
	}
	if err := cmp.Or(os.RemoveAll(dir), os.MkdirAll(dir, 0o755)); err != nil {
		return "", err
	}
	return dir, allocation.Link(dir, binary)
}

func (f Folder) removeBatchFolders(id ID) error {
	own, public := f.batchFolders(id)
	if _, err := os.Lstat(public); err != nil { // only root may look
		return os.RemoveAll(own)
	}
	return errors.Join(os.RemoveAll(own), os.RemoveAll(public))
}

// writeScript stores a script for its user alone, and returns the command that runs it. That names the
// interpreter, as the kernel would, since its folder may be mounted noexec.
func writeScript(dir, script string, args []string, user identity) ([]string, error) {
	path := filepath.Join(dir, "slurm_script")
	err := os.WriteFile(path, []byte(script), 0o500)
	if err == nil && user.credential != nil {
		err = os.Chown(path, int(user.credential.Uid), int(user.credential.Gid))
	}
	interpreter := []string{"/bin/sh"}
	first, _, _ := strings.Cut(script, "\n")
	if line, named := strings.CutPrefix(first, "#!"); named && strings.TrimSpace(line) != "" {
		line = strings.TrimSpace(line)
		interpreter = []string{strings.Fields(line)[0]}
		if argument := strings.TrimSpace(line[len(interpreter[0]):]); argument != "" {
			interpreter = append(interpreter, argument)
		}
	}
	if isLoginShell(interpreter) { // its profile may reset PATH, and with it the script's folder, which has srun
		interpreter = append(interpreter, "-c", `PATH=${0%/*}:$PATH; . "$0"`)
	}
	return slices.Concat(interpreter, []string{path}, args), err
}

// isLoginShell reports whether an interpreter is a Bourne shell that reads a profile, as in #!/bin/bash -l.
func isLoginShell(interpreter []string) bool {
	if len(interpreter) != 2 || !slices.Contains([]string{"sh", "bash", "dash", "ksh", "zsh"}, filepath.Base(interpreter[0])) {
		return false
	}
	letters, isOption := strings.CutPrefix(interpreter[1], "-")
	return letters == "-login" || isOption && !strings.HasPrefix(letters, "-") && strings.Contains(letters, "l")
}

// open returns the stdio of the attempt's first process.
func (b *batch) open(o *output, dir string) (files stdio, err error) {
	if b.Script == "" {
		b.holder, files, err = openPipes(o.pumps.pipes)
		if holder := b.holder; err == nil && b.Position == 0 {
			b.orphan = time.AfterFunc(ownerWait, func() { abandonHold(holder, o) })
		}
		return files, err
	}
	files, err = o.pumps.pipes()
	if err != nil {
		return stdio{}, err
	}
	spec, values := b.Allocation.Spec, allocation.ScriptValues(b.Allocation)
	files, o.file, err = redirect(files, dir, &allotv1.StepTask{
		Input: filename.Expand(spec.Input, values), Output: filename.Expand(spec.Output, values), Error: filename.Expand(spec.Error, values),
		Append: job.OpenMode(spec.OpenMode).Appends(int(b.Allocation.Restarts)),
	})
	return files, err
}

func abandonHold(holder *input, o *output) {
	o.printNote("the srun or salloc that asked for this job has gone")
	holder.close()
}

// own serves the stream of the command for which the allocation is held.
func (b *batch) own(end *duplex.End, o *output) {
	if !b.orphan.Stop() {
		end.Close(duplex.Failure(errors.New("the job is not waiting for an srun or a salloc")))
		return
	}
	described, _ := proto.Marshal(b.Allocation) // it has no invalid values
	end.Put(false, described)
	end.Finish(0)
	go func() {
		piece, err := end.Read()
		if piece.EOF {
			_, _ = b.holder.file.WriteString(strconv.Itoa(int(uint8(piece.ExitCode))) + "\n") // the attempt may be ending already
		} else if duplex.CauseOf(err) != allotv1.HangUpCause_HANG_UP_CAUSE_ENDED {
			abandonHold(b.holder, o)
		}
	}()
}

// close releases what the allocation had on this node. The batch may be nil.
func (b *batch) close() {
	if b == nil {
		return
	}
	close(b.closed)
	b.orphan.Stop()
	b.steps.close()
	if b.holder != nil {
		b.holder.close()
	}
	_ = os.RemoveAll(b.dir) // Forget tries again
}
