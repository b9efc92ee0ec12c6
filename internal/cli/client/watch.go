package client

import (
	"context"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
)

// Watch passes each response of WatchJob to handle, until the stream ends or
// handle fails. Where the connection breaks it resumes, for as long as ctx
// lasts, so handle sees each event once.
func (c *Client) Watch(ctx context.Context, request *allotv1.WatchJobRequest, handle func(*allotv1.WatchJobResponse) error) error {
	request = proto.CloneOf(request)
	cursor := &allotv1.Cursor{Offsets: map[int64]int64{}}
	proto.Merge(cursor, request.GetCursor())
	answered := false
	for try := 1; ; try++ {
		calling, call := connect.NewClientContext(ctx)
		c.terms.send(request.GetJob(), call.RequestHeader())
		stream, err := c.WatchJob(calling, request)
		if err == nil {
			for stream.Receive() {
				try, answered = 1, true
				c.terms.learn(request.GetJob(), stream.ResponseHeader())
				advance(cursor, stream.Msg().GetEvents())
				if err := handle(stream.Msg()); err != nil {
					_ = stream.Close()
					return err
				}
			}
			err = stream.Err()
			_ = stream.Close()
		}
		if !busy(err) && !c.lost(ctx, err) || !c.pause(ctx, try, err) {
			return err
		}
		request.Cursor = proto.CloneOf(cursor)
		if request.GetFollow() && answered {
			request.Tail = nil // it would cut the attempts that start during the break
		}
	}
}

// advance moves cursor past events.
func advance(cursor *allotv1.Cursor, events []*allotv1.WatchEvent) {
	for _, event := range events {
		switch event := event.GetEvent().(type) {
		case *allotv1.WatchEvent_Started:
			cursor.LastAttempt = max(cursor.LastAttempt, event.Started.GetId())
			cursor.Offsets[event.Started.GetId()] = 0
		case *allotv1.WatchEvent_Output:
			cursor.Offsets[event.Output.GetAttempt()] = event.Output.GetOffset() + int64(len(event.Output.GetData()))
		case *allotv1.WatchEvent_Ended:
			delete(cursor.Offsets, event.Ended.GetId())
		}
	}
}
