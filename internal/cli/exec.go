package cli

import (
	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/cli/client"

	"github.com/allot/allot/internal/cli/follow"
	"github.com/allot/allot/internal/cli/term"
)

func newExecCommand() *cobra.Command {
	var how follow.Interaction
	cmd := &cobra.Command{
		Use:   "exec [-i] [-t] JOB[.TASK] [[--] COMMAND [ARG...]]",
		Short: "Run a command or a shell beside a running task",
		Long: `Run a command, or else a shell, with a running task's user, environment, directory,
devices and limits, and exit with its code. It ends with the task, or when this
command does. At a terminal it gets a terminal, unless -i or --tty=false is given.`,
		Example: `  allot exec last -- nvidia-smi
  allot exec 12.3
  allot exec -i 12 -- tar x < patch.tar`,
		Args:                  takesJobs(1 << 20),
		Annotations:           map[string]string{passesExitCode: ""},
		DisableFlagsInUseLine: true,
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	how.BindFlags(flags)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := flags.Parse(args[1:]); err != nil { // flags may follow the job too
			return usageError(cmd, err)
		}
		if help, _ := flags.GetBool("help"); help {
			return cmd.Help()
		}
		if !flags.Changed("tty") && !flags.Changed("stdin") {
			how.Terminal = term.InForeground()
		}
		how.Stdin = how.Wanted() || flags.NArg() == 0
		api, target, err := client.DialRef(cmd.Context(), args)
		if err != nil {
			return err
		}
		return follow.Exec(cmd.Context(), api, target, flags.Args(), how)
	}
	return cmd
}
