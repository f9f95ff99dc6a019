package searchsink

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/binweave/binweave/moray/internal/config"
)

const (
	// requestTimeout is above the minute for which a server itself waits for a shard.
	requestTimeout = 2 * time.Minute
	// probeTimeout is for choosing among servers.
	probeTimeout = 5 * time.Second
)

// client speaks to one server. The calls that it makes are the same in Elasticsearch and OpenSearch.
type client struct {
	http.Client
	link config.Link
	url  string
}

// connect returns a client of the first server that answers.
func connect(ctx context.Context, link config.Link) (_ *client, failures error) {
	secure, err := link.TLS.Client("")
	if err != nil {
		return nil, fmt.Errorf("%w; correct the tls settings", err)
	}
	c := &client{link: link, Client: http.Client{
		Transport:     &http.Transport{TLSClientConfig: secure, IdleConnTimeout: time.Minute},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	for _, c.url = range link.Addresses {
		err := c.callWithin(ctx, probeTimeout, http.MethodGet, progressPath+"_", nil, nil)
		if err == nil || hasStatus(err, http.StatusNotFound) {
			return c, nil
		} else if hasStatus(err, http.StatusUnauthorized) {
			err = fmt.Errorf("%w; correct user and password", err)
		}
		failures = errors.Join(failures, fmt.Errorf("%s: %w", c.url, err))
	}
	c.CloseIdleConnections()
	return nil, failures
}

// reason is why a server has refused a request or one item of it.
type reason struct {
	Type     string  `json:"type"`
	Reason   string  `json:"reason"`
	CausedBy *reason `json:"caused_by"`
}

func (r *reason) String() string {
	if r.CausedBy != nil {
		return fmt.Sprintf("%.300s: %s", r.Reason, r.CausedBy)
	}
	return fmt.Sprintf("%.300s (%s)", r.Reason, r.Type)
}

// statusError is an answer other than success.
type statusError struct {
	Status int     `json:"status"`
	Cause  *reason `json:"error"`
}

func (e *statusError) Error() string {
	if e.Cause == nil {
		return fmt.Sprintf("the server answers %d %s", e.Status, http.StatusText(e.Status))
	}
	return fmt.Sprintf("the server answers %d: %s", e.Status, e.Cause)
}

func hasStatus(err error, status int) bool {
	e, ok := errors.AsType[*statusError](err)
	return ok && e.Status == status
}

func hasCause(err error, kind string) bool {
	e, ok := errors.AsType[*statusError](err)
	return ok && e.Cause != nil && e.Cause.Type == kind
}

// call sends a body as JSON, unless it is nil or bytes already, and decodes the answer unless that is nil.
func (c *client) call(ctx context.Context, method, path string, body, answer any) error {
	return c.callWithin(ctx, requestTimeout, method, path, body, answer)
}

func (c *client) callWithin(ctx context.Context, timeout time.Duration, method, path string, body, answer any) error {
	encoded, isBytes := body.([]byte)
	if !isBytes && body != nil {
		encoded, _ = json.Marshal(body) // it has only strings, integers and booleans
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.link.User != "" {
		request.SetBasicAuth(c.link.User, string(c.link.Password))
	} else if c.link.Password != "" {
		request.Header.Set("Authorization", "ApiKey "+string(c.link.Password))
	}
	response, err := c.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode/100 != 2 {
		failure := &statusError{}
		_ = json.Unmarshal(data, failure) // the status says enough without it
		failure.Status = response.StatusCode
		return failure
	} else if err != nil || answer == nil {
		return err
	}
	return json.Unmarshal(data, answer)
}
