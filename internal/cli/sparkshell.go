package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/compat/spark"
)

const sparkShellHelp = `Run %s on a node, as the driver of a Spark application, and connect it
to this terminal. It takes the flags and settings of ` + "`allot spark-submit`" + `. With
spark.dynamicAllocation.enabled=true, an idle shell holds no executors.

Ctrl-C goes to the shell. Enter ~ . detaches, and ` + "`allot attach`" + ` rejoins it.`

func newSparkShellCommand() *cobra.Command {
	s := newShellSubmitter(spark.ScalaShell, "Spark's Scala shell")
	var preload, load []string
	s.cmd.Flags().StringArrayVarP(&preload, "preload", "I", nil, "a `file` to interpret line by line, before the first prompt")
	s.cmd.Flags().StringArrayVarP(&load, "load", "i", nil, "a `file` to interpret as a whole, before the first prompt")
	s.cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var args []string
		for _, file := range preload {
			args = append(args, "-I", file)
		}
		for _, file := range load {
			args = append(args, "-i", file)
		}
		return s.run(cmd.Context(), args)
	}
	return s.cmd
}

func newPySparkCommand() *cobra.Command {
	return newShellSubmitter(spark.PythonShell, "Spark's Python shell").cmd
}

func newShellSubmitter(shell spark.Shell, title string) *sparkSubmitter {
	s := newSparkSubmitter(&cobra.Command{
		Use:   string(shell) + " [flags]",
		Short: "Run " + title + ", with its executors",
		Long:  fmt.Sprintf(sparkShellHelp, title),
		Example: fmt.Sprintf(`  allot %s --queue research -c spark.dynamicAllocation.enabled=true \
    -c spark.executor.resource.gpu.amount=1 -c spark.task.resource.gpu.amount=1`, shell),
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usageError(cmd, fmt.Errorf("a shell runs no application: use `allot spark-submit %s`", args[0]))
			}
			return nil
		},
	})
	s.shell = shell
	return s
}
