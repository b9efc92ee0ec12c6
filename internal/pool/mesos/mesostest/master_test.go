package mesostest

import (
	"bufio"
	"net/http"
	"strings"
	"testing"
)

const (
	subscription = `{"type":"SUBSCRIBE","subscribe":{"framework_info":{"user":"u","name":"n","roles":["*"],"failover_timeout":60,
		"capabilities":[{"type":"MULTI_ROLE"},{"type":"RESERVATION_REFINEMENT"},{"type":"PARTITION_AWARE"}]}}}`
	acceptance = `{"type":"ACCEPT","framework_id":{"value":"framework-1"},"accept":{"offer_ids":[{"value":"offer-2"}],
		"operations":[{"type":"LAUNCH","launch":{"task_infos":[{"name":"t","task_id":{"value":"t"},"agent_id":{"value":"a"},
		"resources":[{"name":"gpus","type":"SCALAR","scalar":{"value":2}}],"command":{"shell":false,"value":"/bin/true"}}]}}]}}`
)

func post(t *testing.T, m *Master, body, streamID string) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, m.URL+"/api/v1/scheduler", strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json"}, streamHeader: {streamID}}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	return response
}

// The tests of the framework mean something only if the stand-in can fail them.
func TestMasterIsStrict(t *testing.T) {
	for name, c := range map[string]struct {
		from, to, streamID string
		twice              bool
		fault              string
	}{
		"a good call":           {},
		"an unknown field":      {from: `"shell":false`, to: `"shell":false,"Value":""`, fault: "unknown fields [Value]"},
		"a missing field":       {from: `"name":"t",`, fault: "lacks the required name"},
		"a bare id":             {from: `"task_id":{"value":"t"}`, to: `"task_id":"t"`, fault: "which is no ID"},
		"one in place of many":  {from: `[{"value":"offer-2"}]`, to: `{"value":"offer-2"}`, fault: "the field is offer_ids:ID*"},
		"an unknown enum":       {from: `"SCALAR"`, to: `"scalar"`, fault: "no ValueType"},
		"a wrong stream":        {streamID: "other", fault: "is not the framework's"},
		"a wrong framework":     {from: "framework-1", to: "framework-9", fault: "cannot be found"},
		"an offer used twice":   {twice: true, fault: "already answered"},
		"more than was offered": {from: `"value":2`, to: `"value":3`, fault: "of an offer that has"},
		"another reservation":   {from: `"name":"gpus"`, to: `"name":"gpus","reservations":[{"type":"STATIC","role":"r"}]`, fault: "of an offer that has"},
		"part of a GPU":         {from: `"value":2`, to: `"value":1.5`, fault: "part of a GPU"},
		"another agent":         {from: `{"value":"a"}`, to: `{"value":"b"}`, fault: "the offer is of a"},
		"a shell":               {from: `"shell":false,`, fault: "shell is not false"},
	} {
		t.Run(name, func(t *testing.T) {
			m := Start(t, Options{})
			stream := post(t, m, subscription, "")
			defer stream.Body.Close()
			if _, err := bufio.NewReader(stream.Body).ReadString('}'); err != nil {
				t.Fatal(err)
			}
			m.Offer(Agent{ID: "a", Resources: Resources{"gpus": 2}})
			if c.streamID == "" {
				c.streamID = stream.Header.Get(streamHeader)
			}
			if c.twice {
				post(t, m, acceptance, c.streamID).Body.Close()
			}
			response := post(t, m, strings.Replace(acceptance, c.from, c.to, 1), c.streamID)
			defer response.Body.Close()
			faults, good := strings.Join(m.TakeFaults(), "\n"), c.fault == ""
			if !strings.Contains(faults, c.fault) || good != (faults == "") || good != (response.StatusCode == http.StatusAccepted) {
				t.Errorf("got %s and the faults %q, want %q", response.Status, faults, c.fault)
			}
		})
	}
}
