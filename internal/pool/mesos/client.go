package mesos

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	schedulerPath = "/api/v1/scheduler"
	streamHeader  = "Mesos-Stream-Id"

	maxRedirects = 5
	// callTimeout and missedHeartbeats have the values that the API's guide advises.
	callTimeout      = 75 * time.Second
	missedHeartbeats = 5
	// subscribeTimeout is shorter, since a master answers SUBSCRIBE at once, and there may be other
	// masters to try.
	subscribeTimeout = 20 * time.Second
)

// client speaks to one master. It uses the transport directly, because an http.Client would drop the
// credentials on a redirect, and fail on a redirect to a bare host:port.
type client struct {
	transport         *http.Transport
	master            url.URL
	principal, secret string
}

func (c *client) post(ctx context.Context, message call, streamID string) (*http.Response, error) {
	body, err := json.Marshal(message)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.master.JoinPath(schedulerPath).String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")
	if streamID != "" {
		request.Header.Set(streamHeader, streamID)
	}
	if c.secret != "" {
		request.SetBasicAuth(c.principal, c.secret)
	}
	return c.transport.RoundTrip(request)
}

// rejection returns an error for a call that was not accepted, with the master's own words.
func rejection(message call, response *http.Response) error {
	text, _ := io.ReadAll(io.LimitReader(response.Body, 500))
	words := strings.Join(strings.Fields(strings.ToValidUTF8(string(text), "?")), " ")
	return errors.New(strings.TrimSuffix(fmt.Sprintf("%s got %s: %s", message.Type, response.Status, words), ": "))
}

// openStream subscribes, and moves c to the leader if another master redirects it.
func (c *client) openStream(ctx context.Context, message call) (body io.ReadCloser, streamID string, err error) {
	for range maxRedirects {
		response, err := c.post(ctx, message, "")
		if err != nil {
			return nil, "", err
		}
		if streamID := response.Header.Get(streamHeader); response.StatusCode == http.StatusOK && streamID != "" {
			return response.Body, streamID, nil
		}
		leader := leaderAt(response.Header.Get("Location"))
		err = rejection(message, response)
		switch {
		case response.StatusCode == http.StatusOK:
			err = fmt.Errorf("the answer has no %s, so this is no Mesos master", streamHeader)
		case response.StatusCode == http.StatusTemporaryRedirect && leader != "":
			c.master.Host, err = leader, nil
		}
		response.Body.Close()
		if err != nil {
			return nil, "", err
		}
	}
	return nil, "", errors.New("the masters redirect to each other, and none leads")
}

// leaderAt returns the host and port in a redirect, which is //host:port/path, a
// whole URL, or a bare host:port.
func leaderAt(location string) string {
	if !strings.Contains(location, "//") {
		location = "//" + location
	}
	parsed, err := url.Parse(location)
	if err != nil {
		return ""
	}
	return parsed.Host
}

// A subscription is the stream of events from the leading master, and the right to call it.
type subscription struct {
	*client
	streamID    string
	frameworkID id
	events      chan event // closed when the stream ends

	ctx    context.Context // its cause says why the stream ended
	cancel context.CancelCauseFunc
}

// subscribe returns once the master has sent SUBSCRIBED. The stream ends with ctx.
func (c *client) subscribe(ctx context.Context, message call) (*subscription, error) {
	s := &subscription{client: c, events: make(chan event, 64)}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	silence := time.AfterFunc(subscribeTimeout, func() { s.cancel(errors.New("it has fallen silent")) })
	context.AfterFunc(s.ctx, func() { silence.Stop() })

	body, streamID, err := c.openStream(s.ctx, message)
	if err != nil {
		return nil, s.fail(err)
	}
	context.AfterFunc(s.ctx, func() { body.Close() })
	records := bufio.NewReader(body)
	first, err := readEvent(records)
	if err == nil && first.Subscribed == nil {
		err = errors.New("the first event is not SUBSCRIBED")
	}
	if err != nil {
		return nil, s.fail(err)
	}
	s.streamID, s.frameworkID = streamID, first.Subscribed.FrameworkID
	go s.read(records, silence, time.Duration(missedHeartbeats*first.Subscribed.Heartbeat*float64(time.Second)))
	return s, nil
}

// read passes events on until the stream ends. The timer silence, which cancels the subscription, fires
// if no event comes within timeout.
func (s *subscription) read(records *bufio.Reader, silence *time.Timer, timeout time.Duration) {
	defer close(s.events)
	silence.Stop()
	for {
		if timeout > 0 { // zero means that the master sends no heartbeats
			silence.Reset(timeout)
		}
		next, err := readEvent(records)
		silence.Stop()
		if err != nil {
			s.cancel(err)
			return
		}
		select {
		case s.events <- next:
		case <-s.ctx.Done():
			return
		}
	}
}

// readEvent reads the next event. It returns an ERROR event as an error of the type *refusal.
func readEvent(records *bufio.Reader) (next event, err error) {
	record, err := readRecord(records)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return next, errors.New("it closed the stream of events")
	} else if err != nil {
		return next, err
	}
	if err := json.Unmarshal(record, &next); err != nil {
		return next, fmt.Errorf("reading an event: %w", err)
	}
	if next.Error != nil {
		return next, next.Error
	}
	return next, nil
}

// fail ends the subscription with err, and returns the cause of its end, which may be an earlier error.
func (s *subscription) fail(err error) error {
	s.cancel(err)
	return context.Cause(s.ctx)
}

// send returns once the master has received a call. The master may still lose it without acting on it.
func (s *subscription) send(ctx context.Context, message call) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	message.FrameworkID = s.frameworkID
	response, err := s.post(ctx, message, s.streamID)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusAccepted {
		return rejection(message, response)
	}
	return nil
}
