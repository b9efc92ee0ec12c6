package files

import (
	"fmt"
	"testing"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/home"
)

func TestFilesComeInPagesAndRanges(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	s.StartWorker("n", "--declare", "cpus=4")
	submit(s, `rm given; test {index} = 1 && exit; printf 0123456789 >a; touch $(seq 600) "$(printf 'b\377\n')"`, "--tasks", "3")
	s.Allot("wait", "1")
	api := client.New(client.InHome(home.Home(s.Path("home"))))
	defer api.Close()

	var digest string
	for _, limit := range []int32{0, 97, 603} {
		listed := map[string]int{}
		for request := (&allotv1.ListFilesRequest{Job: 1, Limit: limit}); ; {
			page := expect.Value(api.ListFiles(t.Context(), request))
			for _, entry := range page.GetFiles() {
				listed[fmt.Sprintf("%d/%s", entry.GetTask().GetIndex(), entry.GetFile().GetPath())]++
				if entry.GetFile().GetPath() == "a" {
					digest = entry.GetFile().GetSha256()
				}
			}
			request.PageToken = page.GetNextPageToken()
			if request.GetPageToken() == "" {
				break
			}
		}
		expect.Equal(t, "the files", len(listed), 2*602)
		for path, times := range listed {
			expect.Equal(t, path, times, 1)
		}
		expect.Equal(t, "a name that is not text", listed["2/b\xff"], 1)
	}
	for offset, want := range map[int64]string{0: "0123", 8: "89", 10: "", 99: ""} {
		piece := expect.Value(api.ReadFile(t.Context(), &allotv1.ReadFileRequest{Job: 1, Sha256: digest, Offset: offset, Limit: 4}))
		expect.Equal(t, fmt.Sprint("from ", offset), string(piece.GetData()), want)
	}
	submit(s, "true")
	expect.Error(t, expect.ErrorOf(api.ReadFile(t.Context(), &allotv1.ReadFileRequest{Job: 2, Sha256: digest})), "no such file")
}
