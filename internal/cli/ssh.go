package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/follow"
	"github.com/allot/allot/internal/cli/openssh"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/protocol/auth"
)

func newSSHCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ssh [-t] JOB[.TASK] [COMMAND LINE] | ssh --config",
		Short: "Open a shell in a running task, or let OpenSSH do so",
		Long: `Open a shell in a running task, or have its shell run a command line, as ssh does.

--config prints lines for ~/.ssh/config. With them ssh, scp, sftp, rsync and VS Code
reach job 12 as the host 12.allot, over allot's own connection.`,
		Example: `  allot ssh last
  allot ssh --config >> ~/.ssh/config
  rsync -a 12.allot:checkpoints/ checkpoints/`,
		Annotations:           map[string]string{passesExitCode: ""},
		DisableFlagsInUseLine: true,
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	terminal := flags.BoolP("tty", "t", false, "give the command line a terminal")
	config := flags.Bool("config", false, "print the lines for ~/.ssh/config")
	proxy := flags.Bool("stdio", false, "speak SSH on stdin and stdout, as those lines have ssh ask for")
	cmd.MarkFlagsMutuallyExclusive("tty", "config", "stdio")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case *config && len(args) > 0:
			return usageError(cmd, errors.New("--config takes no job, since its lines serve for all"))
		case *config:
			return nil
		case *proxy:
			return takesJobs(1)(cmd, args)
		}
		return takesJobs(1<<20)(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *config {
			return printSSHConfig(cmd)
		}
		api, target, err := client.DialRef(cmd.Context(), []string{strings.TrimSuffix(args[0], openssh.HostSuffix)})
		if err != nil {
			return err
		}
		if *proxy {
			key, err := openssh.LoadHostKey()
			if err != nil {
				return err
			}
			return follow.Reach(cmd.Context(), api, target, func(task *follow.Task) error { return openssh.Serve(key, task) })
		}
		how, words := follow.Interaction{Stdin: true, Terminal: *terminal}, args[1:]
		if len(words) > 0 && words[0] == "--" {
			words = words[1:]
		}
		if len(words) > 0 {
			words = openssh.InShell(strings.Join(words, " "))
		} else if !flags.Changed("tty") {
			how.Terminal = term.InForeground()
		}
		return follow.Exec(cmd.Context(), api, target, words, how)
	}
	return cmd
}

// printSSHConfig names in the ProxyCommand all that finds the server now, since an editor has neither
// this shell's PATH nor its variables. It leaves out the token, which is a secret.
func printSSHConfig(cmd *cobra.Command) error {
	key, err := openssh.LoadHostKey()
	if err != nil {
		return err
	}
	var proxy []string
	for _, name := range []string{client.ServerVariable, home.Variable, "XDG_CONFIG_HOME", "XDG_STATE_HOME"} {
		value := os.Getenv(name)
		if value == "" {
			continue
		}
		if name != client.ServerVariable {
			value, err = filepath.Abs(value)
			if err != nil {
				return err
			}
		}
		proxy = append(proxy, name+"="+value)
	}
	if len(proxy) > 0 {
		proxy = append([]string{"env"}, proxy...)
	}
	// This is the path as it was typed, since one that links have been followed to may not outlast an upgrade.
	self, err := exec.LookPath(os.Args[0])
	if err != nil {
		return err
	}
	self, err = filepath.Abs(self)
	if err != nil {
		return err
	}
	text, err := key.Config(append(proxy, self, "ssh", "--stdio"))
	if err != nil {
		return err
	}
	if auth.Secret(auth.TokenVariable) != "" {
		note(cmd, "these lines do not hold %s; for programs that lack the variable, run `allot login`", auth.TokenVariable)
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), "\n"+text) // the file that it is added to may not end its last line
	return err
}

func newSFTPServerCommand() *cobra.Command {
	return &cobra.Command{
		Use:    openssh.SFTPCommand,
		Hidden: true,
		Args:   takesNothing,
		RunE:   func(*cobra.Command, []string) error { return openssh.ServeSFTP() },
	}
}
