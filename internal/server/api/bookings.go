package api

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/rpc"
)

const (
	// maxBookingBytes bounds a booking's names and note together.
	maxBookingBytes = 16 << 10
	// maxBookingUsers bounds its users and groups, each of which may have to be looked up.
	maxBookingUsers = 100
	// lateness is how far a booking's start may lie behind the server's clock, and then means now.
	lateness = 2 * time.Minute
)

// CreateBooking keeps room for some users, or for maintenance.
func (h *Handlers) CreateBooking(ctx context.Context, request *allotv1.CreateBookingRequest) (*allotv1.CreateBookingResponse, error) {
	spec, err := bookingSpecFromAPI(request.Spec, time.Now().Round(0))
	if err != nil {
		return nil, err
	}
	spec.By = gate.RequestOf(ctx).Caller.Name
	spec.Queue, err = h.payerOf(ctx, &spec)
	if err != nil {
		return nil, err
	}
	authority, err := h.authorityFor(ctx, &spec, request.Force)
	if err != nil {
		return nil, err
	}
	status, err := h.Backend.Book(ctx, spec, authority)
	h.Estimator.Outdate()
	h.audit(ctx, err, "booking made", slog.Int64("booking", int64(status.ID)), slog.String("queue", spec.Queue), slog.Int("gpus", status.Booked),
		slog.Time("from", status.From), slog.Time("until", status.Until), slog.Bool("force", request.Force))
	if err != nil {
		return nil, err
	}
	return &allotv1.CreateBookingResponse{Booking: bookingToAPI(&status)}, nil
}

// payerOf returns the path of the listed queue whose guarantee a booking counts against, or "" for none.
func (h *Handlers) payerOf(ctx context.Context, spec *state.BookingSpec) (string, error) {
	members, err := h.Gate.Members(ctx, spec.Users)
	if err != nil {
		return "", err
	}
	tree := h.Settings.Load().Sched.Queues
	payer := tree.SharedHome(members)
	switch {
	case spec.Queue != "":
		payer, err = tree.Find(spec.Queue)
	case spec.Maintenance:
		return "", nil
	}
	if payer == nil {
		return "", rpc.CoreError(err)
	}
	return payer.Listed().Path, nil
}

// authorityFor says what the caller may take for a booking whose queue is settled.
func (h *Handlers) authorityFor(ctx context.Context, spec *state.BookingSpec, force bool) (sched.Authority, error) {
	switch who := gate.RequestOf(ctx).Caller; {
	case who.Admin && force:
		return sched.Anything, nil
	case who.Admin:
		return sched.Unpromised, nil
	case force || spec.GPUs == 0: // a guarantee of GPUs says nothing of whole nodes
		return 0, rpc.Errorf(connect.CodePermissionDenied, "%s is not an administrator of this server, so may neither force a booking nor book whole nodes", who)
	case spec.Queue == "":
		return 0, rpc.Errorf(connect.CodePermissionDenied, "%s may not make this booking: that takes an administrator of this server, or of the queue that --queue names", who)
	case !h.Gate.Administers(ctx, spec.Queue):
		return 0, rpc.Errorf(connect.CodePermissionDenied, "%s may not make this booking: it counts against queue %s, so it takes an administrator of that or of this server", who, spec.Queue)
	}
	return sched.OwnGuarantee, nil
}

// ListBookings returns the bookings that have not ended.
func (h *Handlers) ListBookings(ctx context.Context, _ *allotv1.ListBookingsRequest) (*allotv1.ListBookingsResponse, error) {
	survey, err := h.Backend.Survey(ctx, Bookings)
	if err != nil {
		return nil, err
	}
	return &allotv1.ListBookingsResponse{Bookings: convertAll(survey.Bookings, bookingToAPI)}, nil
}

// CancelBooking ends a booking at once.
func (h *Handlers) CancelBooking(ctx context.Context, request *allotv1.CancelBookingRequest) (*allotv1.CancelBookingResponse, error) {
	survey, err := h.Backend.Survey(ctx, Bookings)
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(survey.Bookings, func(b state.BookingStatus) bool { return int64(b.ID) == request.Id })
	if at < 0 {
		return nil, rpc.Errorf(connect.CodeNotFound, "there is no booking %d that has not ended", request.Id)
	}
	found := &survey.Bookings[at]
	if !h.Gate.Administers(ctx, found.Queue) {
		return nil, rpc.Errorf(connect.CodePermissionDenied, "only an administrator of this server, or of its queue, may cancel booking %d", found.ID)
	}
	err = h.Backend.CancelBooking(ctx, found.ID)
	h.Estimator.Outdate()
	h.audit(ctx, err, "booking cancelled", slog.Int64("booking", request.Id))
	return &allotv1.CancelBookingResponse{Booking: bookingToAPI(found)}, err
}

func bookingSpecFromAPI(message *allotv1.BookingSpec, now time.Time) (state.BookingSpec, error) {
	spec := state.BookingSpec{
		From: convert.TimeFromAPI(message.GetStartTime()), Users: queue.ParseACL(message.GetUsers()), Maintenance: message.GetMaintenance(),
		Partition: message.GetPartition(), GPUs: int(message.GetGpus()), Nodes: strings.Join(message.GetNodes(), ","),
		GPUModels: message.GetGpuModels(), Queue: message.GetQueue(), Note: message.GetNote(),
	}
	length := message.GetLength().AsDuration()
	switch {
	case proto.Size(message) > maxBookingBytes:
		return spec, rpc.Errorf(connect.CodeInvalidArgument, "a booking's names and note take at most %d bytes together", maxBookingBytes)
	case len(message.GetUsers()) > maxBookingUsers:
		return spec, rpc.Errorf(connect.CodeInvalidArgument, "a booking names at most %d users and groups: put them in a group", maxBookingUsers)
	case slices.Contains(spec.Users.Users, "") || slices.Contains(spec.Users.Groups, ""):
		return spec, rpc.Errorf(connect.CodeInvalidArgument, "a user or a group of the booking has no name")
	case length <= 0 || length > job.MaxDuration:
		return spec, rpc.Errorf(connect.CodeInvalidArgument, "a booking's length is above 0, and at most %s", job.FormatDuration(job.MaxDuration))
	case message.GetStartTime() == nil:
		spec.Until = now.Add(length)
		return spec, nil
	case spec.From.Before(now.Add(-lateness)):
		return spec, rpc.Errorf(connect.CodeInvalidArgument, "%s is in the past, by the server's clock", spec.From.UTC().Format(time.RFC3339))
	}
	spec.Until = spec.From.Add(length)
	if spec.From.Before(now) {
		spec.From = time.Time{}
	}
	return spec, nil
}

func bookingToAPI(b *state.BookingStatus) *allotv1.Booking {
	message := &allotv1.Booking{
		Id: int64(b.ID), Maker: b.By, State: "booked", Gpus: int32(b.Booked), GpusInUse: b.InUse, GpusMissing: int32(b.Missing),
		Spec: &allotv1.BookingSpec{
			StartTime: convert.TimeToAPI(b.From), Length: durationpb.New(b.Until.Sub(b.From)), Users: b.Users.Words(), Maintenance: b.Maintenance,
			Gpus: int32(b.GPUs), GpuModels: b.GPUModels, Partition: b.Partition, Queue: b.Queue, Note: b.Note,
		},
	}
	if b.Nodes != "" {
		message.Spec.Nodes = strings.Split(b.Nodes, ",")
	}
	if !time.Now().Before(b.From) {
		message.State = "active"
	} else if b.Closed {
		message.State = "clearing"
	}
	for _, room := range b.Rooms {
		node := &allotv1.BookedNode{Name: room.Node}
		for _, gpu := range room.Devices {
			node.Gpus = append(node.Gpus, gpu.Address)
		}
		message.Nodes = append(message.Nodes, node)
	}
	return message
}
