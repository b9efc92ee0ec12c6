package cli

import (
	"cmp"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/fetch"
	"github.com/allot/allot/internal/cli/follow"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/protocol/report"
)

// maxShownFailures is how many files `fetch` names among those that it could not bring.
const maxShownFailures = 10

// fileView is one file of `allot fetch` in JSON.
type fileView struct {
	Stage    string    `json:"stage"`
	Task     int64     `json:"task"`
	Path     string    `json:"path"` // below the folder that it is fetched into
	Bytes    int64     `json:"bytes"`
	SHA256   string    `json:"sha256,omitempty"`
	Link     string    `json:"link,omitempty"`
	Modified time.Time `json:"modified"`
}

func newFetchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fetch JOB[.TASK] [DIR]",
		Short: "Bring home the files that tasks have kept",
		Long: `Write the files of one task into DIR, or those of several into DIR/STAGE/TASK. DIR is
the current directory unless given. Each file is checked against its SHA-256. A fetch
that broke off goes on where it was. A file that is there already and differs is left
alone. If any file could not be brought, it exits with 1.`,
		Example: `  allot fetch last
  allot fetch 12 runs
  allot fetch 12.train.3 best
  allot fetch 12 --list`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 2 {
				return nil
			}
			return takesJobs(1)(cmd, args)
		},
	}
	overwrite := cmd.Flags().Bool("force", false, "overwrite files that differ")
	onlyList := cmd.Flags().BoolP("list", "l", false, "list the files with their sizes and checksums, and fetch none")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, console := cmd.Context(), term.NewConsole()
		api, target, err := client.DialRef(ctx, args)
		if err != nil {
			return err
		}
		api.OnOutage = follow.NoteOutages(console)
		listing, err := fetch.List(ctx, api, target)
		if err != nil {
			return err
		}
		var failure error
		if len(listing.Files) > 0 && !*onlyList {
			failure = fetchInto(cmd, api, console, listing, cmp.Or(append(args, "")[1], "."), *overwrite)
		}
		for _, source := range listing.Sources {
			for _, line := range view.NewFiles(source.Summary).Notes(source.Ref) {
				console.Note("%s", line)
			}
			if source.Summary.GetRemoved() && source.Summary.GetFiles() == 0 {
				failure = cmp.Or(failure, fmt.Errorf("the files of %s have been removed with `allot rm`", source.Ref))
			} else if source.Summary.GetLeftCount() > 0 && !*onlyList {
				failure = cmp.Or(failure, error(exit.Code(1)))
			}
		}
		if failure == nil && len(listing.Files) == 0 && view.NewFiles(listing.Sources[0].Summary) == nil {
			console.Note("%s has kept no files: a task with --snapshot or --outputs does so as each attempt ends", target)
		}
		if *asJSON || *onlyList {
			return cmp.Or(printFiles(cmd, listing, *asJSON), failure)
		}
		return failure
	}
	return cmd
}

// fetchInto brings a listing's files, and says what became of them.
func fetchInto(cmd *cobra.Command, api *client.Client, console *term.Console, listing *fetch.Listing, dir string, overwrite bool) error {
	outcome, err := listing.Into(cmd.Context(), api, console, dir, overwrite)
	if err != nil {
		return fmt.Errorf("%w; the same command goes on where this one broke off", err)
	}
	line := fmt.Sprintf("fetched %s into %s", view.FileCount(int64(outcome.Fetched), outcome.Bytes), dir)
	if outcome.Present > 0 {
		line += fmt.Sprintf("; already there: %s", report.Number(outcome.Present))
	}
	console.Note("%s", line)
	for _, failure := range outcome.Failures[:min(len(outcome.Failures), maxShownFailures)] {
		console.Note("%s", client.ErrorText(failure))
	}
	switch failed := len(outcome.Failures); {
	case outcome.Differing():
		return fmt.Errorf("%d not fetched: name another folder, or add --force to overwrite what differs", failed)
	case failed > 0:
		return fmt.Errorf("%d not fetched", failed)
	}
	return nil
}

func printFiles(cmd *cobra.Command, listing *fetch.Listing, asJSON bool) error {
	files := make([]fileView, len(listing.Files))
	for i, entry := range listing.Files {
		task, file := entry.GetTask(), entry.GetFile()
		files[i] = fileView{
			task.GetStage(), task.GetIndex(), filepath.Join(listing.Folder(task), file.GetPath()),
			file.GetSize(), file.GetSha256(), file.GetLink(), file.GetModifyTime().AsTime(),
		}
	}
	if asJSON {
		return printJSON(cmd, files)
	} else if len(files) == 0 {
		return nil
	}
	table := report.NewTable(cmd.OutOrStdout(), "SIZE", "SHA256", "PATH")
	for _, file := range files {
		if file.Link != "" {
			table.Row("-", "-", file.Path+" -> "+file.Link)
		} else {
			table.Row(workdir.FormatSize(file.Bytes), file.SHA256, file.Path)
		}
	}
	return table.Flush()
}
