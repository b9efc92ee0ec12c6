// Package supervise starts, records and ends attempts' processes. It holds the supervisor process
// ([Main]), a worker's way to start and reach one ([Folder], [Link]), and a task's way to reach one
// ([Barrier]).
//
// # Where things are
//
//	the process   main, supervisor, conn, link, folder
//	launching     attempt, prepare, command, identity, port, cgroups, fault
//	images        images, enclosure, starter, binds, trial
//	gangs         barrier, client, listener
//	allocations   allocation, steps, redirect, relay, inside
//	numbers       reports, reportfolder
//	limits        limits, lease, pause, silence, torchrun, waker
//	ending        kill, cascade, tree, pipes, warning, reap, shutdown, deadman, process
//	streams       streams, console, piped, exec, input, output
//
// # Supervisors
//
// A supervisor is a subreaper in a session of its own. It runs one attempt at a time, and is used again
// for the next. It holds the attempt's device claims, port, time limit and output, and keeps each
// result until it is told to forget it, so its worker may be killed or upgraded at any moment.
//
// When the worker goes, an idle supervisor exits at once. A busy one waits to be adopted. After a lease
// it ends its attempt as abandoned, as it does on SIGTERM. Either way it first writes the results that
// it keeps, and then removes its socket. So a socket that nobody answers means that a supervisor was
// killed, and that what it knew is lost. A supervisor reads its last worker's connection to the end
// before it answers the next worker, which therefore learns of a launch that was in flight.
//
// # Tasks
//
// A task runs in a process group of its own, with an empty stdin unless it is interactive, default
// signal dispositions and no descriptor beyond the first three. Its program is looked up in its own
// PATH and directory, and a script with no #! line runs under sh. Its exit code is a shell's: 128 plus
// a signal, 127 if the program is not found, and 126 for any other failure to launch, which is
// explained on its stderr and in the result's note. A failure that is the node's ([IsNodeFault]) has an
// ending of its own, and no exit code. Output that cannot be stored is dropped, and the note says so.
//
// An attempt is ended on an order, at its time limit, or when its first process exits. Its processes
// get SIGTERM from the top down, and SIGKILL after the grace. The result comes only when the kernel
// says that the supervisor has no child left, so neither setsid nor a double fork escapes. If a process
// cannot be killed, the supervisor says why, withholds the result and keeps trying.
//
// # Images
//
// A supervisor pulls its attempt's image, and holds its container (see package container), so both
// outlast the worker. The first process begins at once, as a starter that waits to become the program.
// The time limit begins when it does.
//
// # Leases
//
// The supervisor keeps an attempt from running beside its replacement, so the worker need not be alive
// for that. When the lease that the worker last passed on ends, the attempt is paused with SIGSTOP
// until the lease is renewed or the attempt is ordered killed. An attempt whose on_disconnect is stop
// is ended instead, with a grace that counts from the lease's end. Neither kind begins after the lease
// has ended. A supervisor that is itself stopped is woken in time by the kernel.
//
// # Streams
//
// A supervisor holds one end of each stream (see package duplex) that a client has to its attempt: the
// stdin and output of an interactive task, an exec session, or a connection to a port. The worker links
// each over a connection of its own ([Folder.Dial]), so streams outlast the worker too. An interactive
// task's output goes to the spool as well, under the same offsets. So does a piped task's, whose stream
// carries no input, and is given up if its client stays away.
//
// # Allocations
//
// An attempt that is a node of an allocation of Slurm's runs the job's script, or only holds the node.
// The first node's supervisor keeps the ledger of steps, and each task of a step is an exec session on
// its node. srun opens the streams to its own node over the supervisor's socket ([Inside]). Its other
// calls go over that socket too, and the supervisor joins them to the worker, which passes them on. The
// leader of an elastic gang resizes it in the same way.
//
// # Limits
//
// A task starts in whatever cgroups the supervisor may make. The supervisor samples it, and kills it if
// it is over a memory limit that no cgroup enforces, if it has used up its cgroup's pids, or if the
// worker says that it is using up the node. The worker passes on each sample of the GPUs, and the
// supervisor compares it with the share, so that the peaks and the warning outlast the worker.
//
// # Users
//
// A supervisor that is not root runs every task as itself. A root supervisor runs each as its
// submitter. It checks the directory, opens the output and looks for the program on a thread that has
// only that user's rights, and the child gives up root before it enters the directory. Such a task
// cannot open the worker's folder, so a gang's member or an allocation gets a socket of its own, which
// takes no worker's requests, and only those of the attempt's own processes.
//
// # Killed supervisors
//
// If the supervisor is itself killed, the kernel kills the first process's group, and every other
// process group that the supervisor's last sample found in the task. That needs no worker. The worker
// kills what may be left ([Folder.Sweep]). It knows those processes by their cgroup, if they have one,
// and by their mark.
//
// The mark is the soft RLIMIT_LOCKS, which Linux no longer enforces and which a supervisor sets to its
// id. Unlike a variable, it is inherited through env -i, is never copied to an unrelated process, and
// still shows while a process is exiting. It guards against accidents, not against a task that sets out
// to hide; but no task of another user can kill its supervisor.
package supervise
