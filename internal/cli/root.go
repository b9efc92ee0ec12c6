// Package cli is allot's command line: flags in, tables or JSON out. Results go to stdout, and allot's
// own messages to stderr.
//
// Each command has a file named after it, which includes its subcommands; root lists them all, and
// hidden has those that only allot runs. Commands share args, clusterflags, logging and output, and
// `run` and `spark-submit` share submit. The rest is in the packages below:
//
//	client  finds the server and calls it; parses JOB.TASK
//	view    turns the API's messages into JSON, tables and phrases
//	chart   draws GPUs as bars, once or live
//	follow  stays connected to a job: output, stdin, exec and ports
//	openssh answers ssh, on top of exec and ports
//	term    the user's terminal, and the console that output shares
//	exit    exit codes, and the signals that end a command
//	local   a server with one worker on this machine
//	slurmcmd  sbatch, squeue and the rest of Slurm's commands
//	doctor  the checks of `allot doctor`
package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/base/version"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/slurmcmd"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/worker/supervise"
)

// Main runs the command in os.Args, and returns the process's exit code.
func Main() int {
	if len(os.Args) > 1 && os.Args[1] == supervise.Command {
		return supervise.Main()
	}
	auth.WithdrawSecrets()
	if linked := slurmcmd.Find(filepath.Base(os.Args[0])); linked != nil {
		return linked.Run(context.Background(), os.Args[1:])
	}
	cobra.EnableCommandSorting = false
	cmd, err := newRootCommand().ExecuteC()
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exit.Code](err); ok {
		return int(code)
	}
	note(cmd, "%s", client.ErrorText(err))
	if _, ok := cmd.Annotations[passesExitCode]; ok {
		return exit.OwnError
	}
	return 1
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "allot",
		Short: "Run commands on shared GPUs",
		Long: `allot runs commands on whole or fractional GPUs, starts distributed jobs all at
once, divides machines among teams, and says why anything waits.`,
		Example: `  allot run --gpu 0.25 -- python train.py
  allot run -d --gpu 1 --matrix lr=0.1,0.01 -- python train.py --lr {lr}
  allot why last`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	// A template could word --version too, but any use of text/template makes the linker keep every
	// exported method of every type.
	if len(os.Args) > 1 && (os.Args[1] == "--version" || os.Args[1] == "-v") {
		root.SetArgs([]string{"version"})
	}
	root.SetFlagErrorFunc(flagError)
	addGroup(root, "Run jobs:",
		newRunCommand(), newSparkSubmitCommand(), newSparkShellCommand(), newPySparkCommand(), newWaitCommand(), newCancelCommand(),
		newRetryCommand(), newRerunCommand(), newUpdateCommand(), newRmCommand(), newReportCommand(), newBarrierCommand())
	addGroup(root, "Reach into running jobs:", newAttachCommand(), newExecCommand(), newForwardCommand(), newSSHCommand())
	addGroup(root, "Look at jobs:",
		newJobsCommand(), newShowCommand(), newLogsCommand(), newFetchCommand(), newResultsCommand(), newWhyCommand(), newDashboardCommand())
	addGroup(root, "Operate a cluster:",
		newUpCommand(), newDownCommand(), newServerCommand(), newWorkerCommand(), newReloadCommand(),
		newNodesCommand(), newNodeCommand(), newQueuesCommand(), newQueueCommand(), newPoolsCommand(),
		newSharesCommand(), newBookCommand(), newBookingsCommand(), newUnbookCommand(),
		newUsageCommand(), newDiscoverCommand(), newDoctorCommand(), newSimulateCommand())
	addGroup(root, "Slurm's commands:", newSlurmCommands()...)
	addGroup(root, "Access:", newLoginCommand(), newLogoutCommand(), newTokenCommand())
	root.AddCommand(newVersionCommand(), newDaemonCommand(), newSparkMemberCommand(), newCopySelfCommand(), newSFTPServerCommand())
	if len(os.Args) > 1 && strings.HasPrefix(os.Args[1], cobra.ShellCompRequestCmd) {
		addCompletions(root)
	}
	return root
}

// otherNames are what users of other tools would call a command. Typing one suggests the command.
var otherNames = map[string][]string{
	"run":    {"submit"},
	"cancel": {"kill", "stop", "delete"},
	"rm":     {"remove", "delete", "clean", "prune"},
	"jobs":   {"ps", "ls", "list", "status"},
	"show":   {"describe", "inspect", "info", "status"},
	"up":     {"start"},
	"down":   {"stop"},
	"book":   {"reserve"},
	"shares": {"sshare", "fairshare"},
	"nodes":  {"top", "gpus"},
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID, cmd.SuggestFor = title, otherNames[cmd.Name()]
		root.AddCommand(cmd)
	}
}

// passesExitCode is the annotation of commands that exit with a task's code.
const passesExitCode = "passes-exit-code"
