package server

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"iter"
	"slices"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/results"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
	"github.com/allot/allot/internal/server/taskfiles"
)

// resultsPiece is how much of results.json one message carries.
const resultsPiece = 256 << 10

// inputLayer is what one job gives to a stage's inputs.
type inputLayer struct {
	stages []store.Stage
	table  *results.Table
}

// inputTask names a task among the inputs.
type inputTask struct {
	stage string
	index int64
}

type inputsStream = connect.ServerStream[wire.ListInputsResponse]

// ListInputs sends what a task finds in $ALLOT_INPUTS.
func (w workerService) ListInputs(ctx context.Context, request *wire.ListInputsRequest, stream *inputsStream) error {
	a, err := w.runningAttemptOf(ctx, request.Of)
	if err != nil {
		return err
	}
	plan, err := w.library.PlanOf(ctx, a)
	if err != nil {
		return err
	}
	var version string
	layers, err := rpc.View(ctx, w.store, func(r store.Reader) ([]inputLayer, error) {
		layers, err := readLayers(r, plan)
		version = inputsVersion(layers)
		if err != nil || version == request.Version {
			return nil, err
		}
		return layers, w.readTables(r, layers)
	})
	if err != nil {
		return err
	}
	if err := stream.Send(&wire.ListInputsResponse{Version: version}); err != nil || version == request.Version {
		return err
	}
	rows, layerOf := overlay(layers)
	for i, layer := range layers {
		for _, stage := range layer.stages {
			if err := w.sendInputs(ctx, stream, stage, func(task inputTask) bool { return layerOf[task] == i }); err != nil {
				return err
			}
		}
	}
	out := bufio.NewWriterSize(resultsSender{stream}, resultsPiece)
	return cmp.Or(report.ResultsJSON(out, rows), out.Flush())
}

// readLayers returns a layer for each of a plan's sources that has stages, as yet without its table.
func readLayers(r store.Reader, plan taskfiles.Plan) (layers []inputLayer, _ error) {
	for _, source := range plan.Sources {
		found, err := rpc.FindJob(r, source.Job)
		if err != nil {
			return nil, err
		}
		var layer inputLayer
		for _, position := range source.Stages {
			layer.stages = append(layer.stages, found.Stages[position])
		}
		if len(layer.stages) > 0 {
			layers = append(layers, layer)
		}
	}
	return layers, nil
}

func (s *Server) readTables(r store.Reader, layers []inputLayer) (err error) {
	for i := 0; err == nil && i < len(layers); i++ {
		var names []string
		for _, stage := range layers[i].stages {
			names = append(names, stage.Name)
		}
		layers[i].table, err = results.Read(r, s.loop.live, layers[i].stages[0].Job, names)
	}
	return err
}

// inputsVersion returns a text that changes whenever a task of the layers starts or ends, as after a retry.
func inputsVersion(layers []inputLayer) string {
	hash := sha256.New()
	for _, layer := range layers {
		for _, stage := range layer.stages {
			fmt.Fprintln(hash, stage.Since.UnixNano(), stage.State, stage.Counts)
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// overlay returns the rows of the oldest layer, with those of newer layers in their place. It also says
// which layer each task is taken from; a task that is absent is from the first.
func overlay(layers []inputLayer) (iter.Seq[*allotv1.TaskResult], map[inputTask]int) {
	if len(layers) == 1 {
		return layers[0].table.Rows(0, layers[0].table.Len()), nil
	}
	var rows []*allotv1.TaskResult
	positions, layerOf := map[inputTask]int{}, map[inputTask]int{}
	for i, layer := range slices.Backward(layers) {
		for row := range layer.table.Rows(0, layer.table.Len()) {
			task := inputTask{row.Stage, row.Task}
			if position, known := positions[task]; known {
				rows[position] = row
			} else {
				positions[task], rows = len(rows), append(rows, row)
			}
			layerOf[task] = i
		}
	}
	return slices.Values(rows), layerOf
}

// sendInputs sends the files of a stage's chosen tasks. A task whose last files stay on a node has none: an
// earlier attempt's would be taken for those that its results speak of.
func (s *Server) sendInputs(ctx context.Context, stream *inputsStream, stage store.Stage, chosen func(inputTask) bool) error {
	span, outdated := taskfiles.OfStage(stage.Job, stage.Stage), map[store.TaskKey]bool{}
	err := s.store.View(ctx, func(r store.Reader) error {
		return r.EachFileSet(span.Job, span.From, span.To, func(set store.FileSet) {
			if set.State == store.SetCurrent {
				delete(outdated, set.TaskKey)
			} else if set.LeftDir != "" {
				outdated[set.TaskKey] = true
			}
		})
	})
	if err != nil {
		return rpc.StoreError(err)
	}
	return s.library.Each(ctx, span, func(entries []taskfiles.Entry) error {
		page := new(wire.ListInputsResponse)
		for _, entry := range entries {
			if task := (inputTask{stage.Name, int64(entry.Index)}); !entry.Deleted && !outdated[entry.TaskKey] && chosen(task) {
				ref := &allotv1.TaskRef{Stage: task.stage, Index: task.index}
				page.Files = append(page.Files, &allotv1.TaskFile{Task: ref, File: convert.FileToAPI(entry.File)})
			}
		}
		return stream.Send(page)
	})
}

// resultsSender sends what is written to it as pieces of results.json.
type resultsSender struct{ stream *inputsStream }

func (s resultsSender) Write(data []byte) (int, error) {
	return len(data), s.stream.Send(&wire.ListInputsResponse{Results: data})
}
