// Package archive keeps closed files of the global log in an S3 store.
//
//   - A key names its content, so servers of one log share objects, and two
//     files of one name never meet.
//   - No object is overwritten or deleted.
//   - Put succeeds only once it has read every part back.
//   - An error wraps fs.ErrNotExist if the store says that it lacks the object.
//     It never wraps what the network said: an EOF or a timeout would pass for
//     the end of a file, or for the fault of the log's own reader.
//
// A Store is safe for concurrent use. docs/retention.md draws the keys.
package archive

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/binweave/binweave/internal/config"
)

// Store is one bucket.
type Store struct {
	cfg    config.Archive
	client *minio.Core
	// life ends with Close. Reads have no context of their own.
	life   context.Context
	cancel func()
	failed atomic.Bool
	// openFiles counts the binlog files that are being read.
	openFiles atomic.Int32
}

// New does not connect.
func New(cfg config.Archive) (*Store, error) {
	transport, err := minio.DefaultTransport(cfg.Secure)
	if err != nil {
		return nil, err
	}
	transport.ResponseHeaderTimeout = 0 // the connection has its own
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: cfg.Timeout}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return idleTimeoutConn{conn, cfg.Timeout}, nil
	}
	if cfg.CA != "" {
		pem, err := os.ReadFile(cfg.CA)
		if err != nil {
			return nil, fmt.Errorf("archive.ca: %w", err)
		}
		transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("archive.ca: %s holds no certificate; name a PEM file", cfg.CA)
		}
	}
	client, err := minio.NewCore(cfg.Endpoint, &minio.Options{
		Creds:  credentials.NewStaticV4(cfg.AccessKey, string(cfg.SecretKey), string(cfg.SessionToken)),
		Secure: cfg.Secure, Region: cfg.Region, Transport: transport, MaxRetries: 2,
	})
	if err != nil {
		return nil, fmt.Errorf("archive.endpoint: %w", err)
	}
	life, cancel := context.WithCancel(context.Background())
	return &Store{cfg: cfg, client: client, life: life, cancel: func() { cancel(); transport.CloseIdleConnections() }}, nil
}

// Close fails what is under way, and all that follows.
func (s *Store) Close() { s.cancel() }

// idleTimeoutConn gives up on a peer that neither sends nor takes anything. A limit
// on a whole request would have to suit both a large file and a slow reader.
type idleTimeoutConn struct {
	net.Conn
	timeout time.Duration
}

func (c idleTimeoutConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.timeout)) // if that fails, so does the read
	return c.Conn.Read(p)
}

func (c idleTimeoutConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.timeout)) // also of the read that awaits the answer
	return c.Conn.Write(p)
}

// get returns an object's bytes from an offset on, and how many they are. Unlike
// HEAD, it tells a missing object from a missing bucket, and says why it is refused.
func (s *Store) get(key string, from int64) (io.ReadCloser, int64, error) {
	var opts minio.GetObjectOptions
	if from > 0 {
		_ = opts.SetRange(from, 0) // it takes any that is positive
	}
	body, info, _, err := s.client.GetObject(s.life, s.cfg.Bucket, key, opts)
	if err != nil {
		return nil, 0, s.explain(key, err)
	}
	return body, info.Size, nil
}

// Probe checks that the store answers, has the bucket and takes the keys.
func (s *Store) Probe() error {
	body, _, err := s.get(path.Join(s.cfg.Prefix, "probe"), 0)
	if err == nil {
		body.Close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Failed reports whether any request has failed since the last call.
func (s *Store) Failed() bool { return s.failed.Swap(false) }

func (s *Store) explain(key string, err error) error {
	code, remedy := minio.ToErrorResponse(err).Code, "check the store, the network and archive.endpoint"
	switch code {
	case minio.NoSuchKey:
		return fmt.Errorf("the archive has no object %s in bucket %s: %w", key, s.cfg.Bucket, fs.ErrNotExist)
	case minio.NoSuchBucket:
		remedy = "create the bucket, or check archive.bucket"
	case minio.AccessDenied, minio.InvalidAccessKeyID, minio.SignatureDoesNotMatch:
		remedy = "check archive.access_key and the secret key, and that they may get, put and list in the bucket"
	case minio.AuthorizationHeaderMalformed, minio.InvalidRegion:
		remedy = "check archive.region"
	}
	if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
		remedy = "name the store's certificate authority in archive.ca"
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err // a client shows only 512 bytes
	}
	cause := err.Error()
	if code != "" {
		cause = code + ": " + cause
	}
	s.failed.Store(true)
	return fmt.Errorf("cannot use the archive (bucket %s at %s): %.200s; %s", s.cfg.Bucket, s.cfg.Endpoint, cause, remedy)
}
