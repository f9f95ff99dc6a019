// Package s3test runs SeaweedFS on loopback, as a real S3 store for tests.
package s3test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// The store's one account, and the bucket that it starts with.
const (
	AccessKey = "binweave-test"
	SecretKey = "the-store-s3cret"
	Bucket    = "binlogs"
)

// Store is one SeaweedFS, which lasts as long as its test.
type Store struct {
	// Address is that of its S3 port, which speaks plain HTTP.
	Address string

	t       testing.TB
	dir     string
	args    []string
	process *mysqltest.Process
	client  *minio.Client
}

// Start returns a store that takes objects. For its first 15 seconds or so, an upload may wait.
func Start(t testing.TB) *Store {
	t.Helper()
	s := &Store{t: t, dir: t.TempDir()}
	accounts := fmt.Sprintf(`{"identities": [{"name": "test", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin", "Read", "Write", "List"]}]}`,
		AccessKey, SecretKey)
	s.must(os.WriteFile(filepath.Join(s.dir, "s3.json"), []byte(accounts), 0o600))
	s.args = []string{
		"server", "-dir=.", "-ip=" + mysqltest.Host, "-ip.bind=" + mysqltest.Host, "-master.telemetry=false",
		"-volume.max=64", "-volume.minFreeSpace=0", "-master.electionTimeout=1s",
		"-filer.localSocket=filer.sock", "-s3", "-s3.config=s3.json", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0",
	}
	for _, flag := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc", "s3.port"} {
		port, err := mysqltest.ReservePort()
		s.must(err)
		s.args, s.Address = append(s.args, fmt.Sprintf("-%s=%d", flag, port)), fmt.Sprint(mysqltest.Host, ":", port)
		if service, ok := strings.CutSuffix(flag, ".port.grpc"); ok {
			t.Cleanup(func() { os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", service, port)) }) // no flag moves it
		}
	}
	var err error
	s.client, err = minio.New(s.Address, &minio.Options{Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), Region: "us-east-1", MaxRetries: 1})
	s.must(err)
	s.launch(func(ctx context.Context) error {
		_ = s.client.MakeBucket(ctx, Bucket, minio.MakeBucketOptions{}) // an earlier attempt may have
		_, err := s.client.PutObject(ctx, Bucket, "ready", strings.NewReader("yes"), 3, minio.PutObjectOptions{})
		return err
	})
	return s
}

func (s *Store) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// Kill ends the store as kill -9 does.
func (s *Store) Kill() { s.process.Kill() }

// Restart starts a killed store, and returns once it serves objects.
func (s *Store) Restart() {
	s.t.Helper()
	s.launch(func(ctx context.Context) error {
		object, err := s.client.GetObject(ctx, Bucket, "ready", minio.GetObjectOptions{})
		if err == nil {
			defer object.Close()
			_, err = io.ReadAll(object)
		}
		return err
	})
}

func (s *Store) launch(ready func(context.Context) error) {
	s.t.Helper()
	out, err := os.Create(filepath.Join(s.dir, "output"))
	s.must(err)
	defer out.Close()
	cmd := exec.Command(mysqltest.RequireProgram(s.t, "weed", "seaweedfs"), s.args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, out, out
	// It would read AWS's variables. One volume is enough.
	cmd.Env = []string{"HOME=" + s.dir, "WEED_MASTER_VOLUME_GROWTH_COPY_1=1"}
	s.process, err = mysqltest.Spawn(cmd)
	s.must(err)
	s.t.Cleanup(s.process.Kill)
	_ = mysqltest.Poll(func() (bool, error) {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		err = ready(ctx)
		return err == nil || s.process.Exited(), nil
	})
	if err != nil {
		said, _ := os.ReadFile(out.Name())
		s.t.Fatalf("SeaweedFS does not start: %v\n%s", err, said[max(0, len(said)-3000):])
	}
}

// Get returns an object.
func (s *Store) Get(key string) []byte {
	s.t.Helper()
	object, err := s.client.GetObject(context.Background(), Bucket, key, minio.GetObjectOptions{})
	s.must(err)
	defer object.Close()
	data, err := io.ReadAll(object)
	s.must(err)
	return data
}

// Put writes or overwrites an object.
func (s *Store) Put(key string, data []byte) {
	s.t.Helper()
	_, err := s.client.PutObject(context.Background(), Bucket, key, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{})
	s.must(err)
}

// Delete removes an object.
func (s *Store) Delete(key string) {
	s.t.Helper()
	s.must(s.client.RemoveObject(context.Background(), Bucket, key, minio.RemoveObjectOptions{}))
}

// Keys lists the objects under a prefix.
func (s *Store) Keys(prefix string) (keys []string) {
	s.t.Helper()
	for object := range s.client.ListObjects(context.Background(), Bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		s.must(object.Err)
		keys = append(keys, object.Key)
	}
	return keys
}

// Gate returns a server, not yet started, whose handler is given the store's to call or not.
func (s *Store) Gate(handle func(w http.ResponseWriter, r *http.Request, store http.Handler)) *httptest.Server {
	quiet := log.New(io.Discard, "", 0)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.Address}) // it keeps Host, which is signed
	proxy.ErrorLog = quiet
	gate := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(w, r, proxy) }))
	gate.Config.ErrorLog = quiet
	s.t.Cleanup(gate.Close)
	return gate
}
