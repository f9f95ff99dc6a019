package archive

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/s3test"
	"github.com/binweave/binweave/storage"
)

const first = "global-bin.000001"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// closedLog returns a log whose first file is closed and holds so many random bytes, and its folder.
func closedLog(t *testing.T, seed byte, size int) (*storage.Log, string) {
	dir := t.TempDir()
	log, err := storage.Open(storage.Options{Dir: dir, IndexDir: dir, MaxFileSize: 1 << 30})
	must(t, err)
	t.Cleanup(func() { log.Close() })
	random, filler := rand.NewChaCha8([32]byte{seed}), make([]byte, 5000)
	for n := range size / len(filler) {
		g := binlog.GTIDEvent{GTID: binlog.GTID{Series: binlog.Series{UUID: binlog.UUID{1}}, Number: int64(n + 1)}}
		g.Stamp(1.7e15)
		_, _ = random.Read(filler)
		e := binlog.AppendEvent(nil, g.Header, binlog.TypeRowsQuery, 0, 0, filler)
		log.Begin(&g, int64(len(e)), storage.Origin{Channel: "east"})
		log.Append(e)
	}
	log.Rotate()
	must(t, log.Commit())
	return log, dir
}

func local(t *testing.T, dir, suffix string) []byte {
	data, err := os.ReadFile(filepath.Join(dir, first+suffix))
	must(t, err)
	return data
}

// open returns a store with a prefix of the test's own.
func open(t *testing.T, address string, changes ...func(*config.Archive)) *Store {
	cfg := config.Archive{
		Endpoint: address, Bucket: s3test.Bucket, Prefix: t.Name(), AccessKey: s3test.AccessKey, SecretKey: s3test.SecretKey, Timeout: mysqltest.WaitLimit,
	}
	for _, change := range changes {
		change(&cfg)
	}
	s, err := New(cfg)
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

func put(t *testing.T, s *Store, log *storage.Log) string {
	t.Helper()
	key, err := s.Put(log, binlog.UUID{9}, first)
	must(t, err)
	return key
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("got %v, want an error with %q", err, word)
		}
	}
}

// wantRetryable checks that an error passes for nothing that a reader takes as final.
func wantRetryable(t *testing.T, err error, words ...string) {
	t.Helper()
	wantError(t, err, append(words, "cannot use the archive")...)
	for _, final := range []error{fs.ErrNotExist, io.EOF, io.ErrUnexpectedEOF, os.ErrDeadlineExceeded, context.Canceled} {
		if errors.Is(err, final) {
			t.Errorf("%v passes for %v", err, final)
		}
	}
	if strings.Contains(err.Error(), "s3cret") {
		t.Errorf("the secret key is shown: %v", err)
	}
}

// counted returns the address of a gate to the store, and how many requests of a method have passed it.
func counted(weed *s3test.Store, method string) (string, *atomic.Int64) {
	var n atomic.Int64
	gate := weed.Gate(func(w http.ResponseWriter, r *http.Request, store http.Handler) {
		if r.Method == method && !r.URL.Query().Has("location") {
			n.Add(1)
		}
		store.ServeHTTP(w, r)
	})
	gate.Start()
	return gate.Listener.Addr().String(), &n
}

func TestStore(t *testing.T) {
	weed := s3test.Start(t)
	for name, test := range map[string]func(*testing.T, *s3test.Store){
		"objects": objectsAreTheFiles, "sharing": serversShareObjects, "reading": readsAgreeWithTheFile, "links": brokenLinks,
		"refusals": refusalsNameTheCause, "tls": privateAuthority, "damage": damageIsNotArchived, "lies": storeIsNotBelieved,
	} {
		t.Run(name, func(t *testing.T) { test(t, weed) })
	}

	log, dir := closedLog(t, 1, 1e5)
	s := open(t, weed.Address)
	key := put(t, s, log)
	weed.Kill()
	_, err := s.Open(key, "")
	wantRetryable(t, err, "refused")
	if !s.Failed() {
		t.Error("the failure is not noted")
	}
	weed.Restart()
	part, err := s.Open(key, "")
	must(t, err)
	defer part.Close()
	wantRange(t, part, local(t, dir, ""), 0, 2e5)
}

func objectsAreTheFiles(t *testing.T, weed *s3test.Store) {
	log, dir := closedLog(t, 1, 20<<20) // more than one piece of an upload
	key, whole := put(t, open(t, weed.Address), log), sha256.New()
	for _, suffix := range storage.Parts() {
		whole.Write(local(t, dir, suffix))
		if !bytes.Equal(weed.Get(key+suffix), local(t, dir, suffix)) {
			t.Errorf("%s differs", key+suffix)
		}
	}
	if want := fmt.Sprintf("%s/09000000-0000-0000-0000-000000000000/%s-%x", t.Name(), first, whole.Sum(nil)[:8]); key != want {
		t.Errorf("got the key %s, want %s", key, want)
	}
}

func serversShareObjects(t *testing.T, weed *s3test.Store) {
	address, puts := counted(weed, http.MethodPut)
	log, dir := closedLog(t, 1, 1e5)
	same, _ := closedLog(t, 1, 1e5)
	key := put(t, open(t, address), log)
	if put(t, open(t, address), same) != key || puts.Load() != 3 {
		t.Errorf("an equal file was stored again: %d uploads", puts.Load())
	}
	other, _ := closedLog(t, 2, 1e5)
	if put(t, open(t, address), other) == key || !bytes.Equal(weed.Get(key), local(t, dir, "")) {
		t.Error("another file of the same name took the key")
	}

	s, archived := open(t, address), storage.File{Name: first, Size: log.Files()[0].Size, Archived: key}
	must(t, s.Check(log, archived))
	weed.Put(key+".origins", []byte("something else"))
	_, err := s.Put(log, binlog.UUID{9}, first)
	wantError(t, err, key+".origins", "differs", "delete the object")
	if err := s.Check(log, archived); !errors.Is(err, ErrDiffers) || string(weed.Get(key+".origins")) != "something else" {
		t.Errorf("got %v, or the object was overwritten", err)
	}
	weed.Delete(key + ".origins")
	if err := s.Check(log, archived); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v for a missing part", err)
	}
	put(t, s, log)
	must(t, s.Check(log, archived))

	// Damage on this disk is not blamed on the only sound copy.
	must(t, os.Truncate(filepath.Join(dir, first+".origins"), 20))
	if err = s.Check(log, archived); errors.Is(err, ErrDiffers) {
		t.Errorf("got %v", err)
	}
	wantError(t, err, "restore it from the object "+key+".origins")
}

// wantRange reads at an offset as from a file.
func wantRange(t *testing.T, part storage.Part, file []byte, at, n int) {
	t.Helper()
	got, want := make([]byte, n), make([]byte, n)
	count, err := part.ReadAt(got, int64(at))
	wantCount, wantErr := bytes.NewReader(file).ReadAt(want, int64(at))
	if count != wantCount || !errors.Is(err, wantErr) || !bytes.Equal(got, want) {
		t.Fatalf("%d bytes at %d: got %d and %v, want %d and %v, or they differ", n, at, count, err, wantCount, wantErr)
	}
}

func readsAgreeWithTheFile(t *testing.T, weed *s3test.Store) {
	address, gets := counted(weed, http.MethodGet)
	rnd := rand.New(rand.NewPCG(1, 1))
	for _, size := range []int{1, step + 1, window, 3*window + 17} {
		file := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(file)
		weed.Put("random", file)
		gets.Store(0)
		part, err := open(t, address).Open("random", "")
		must(t, err)
		for at := 0; at < size; at += step - rnd.IntN(step/2) { // as a dump does
			wantRange(t, part, file, at, step)
			wantRange(t, part, file, max(at-window/2, 0), step)
		}
		if gets.Load() != 1 {
			t.Errorf("reading %d bytes in order took %d requests", size, gets.Load())
		}
		for range 40 {
			wantRange(t, part, file, rnd.IntN(size+10), 1+rnd.IntN(1<<rnd.IntN(23)))
		}
		must(t, part.Close())
	}
}

func brokenLinks(t *testing.T, weed *s3test.Store) {
	var port int
	_, err := fmt.Sscanf(weed.Address, mysqltest.Host+":%d", &port)
	must(t, err)
	link, err := mysqltest.NewProxy(port)
	must(t, err)
	defer link.Close()
	address := fmt.Sprint(mysqltest.Host, ":", link.Port)
	log, dir := closedLog(t, 1, 3<<20)
	patient := open(t, address)
	key, file := put(t, patient, log), local(t, dir, "")

	link.CutAfter(1 << 20)
	part, err := patient.Open(key, "")
	must(t, err)
	defer part.Close()
	wantRange(t, part, file, 0, len(file))
	if link.Cuts() != 1 {
		t.Error("the link was not cut")
	}

	link.HoldAfter(1 << 20)
	hasty := open(t, address, func(c *config.Archive) { c.Timeout = 300 * time.Millisecond })
	var stalled storage.Part
	must(t, mysqltest.Poll(func() (bool, error) { stalled, err = hasty.Open(key, ""); return err == nil, nil }))
	defer stalled.Close()
	_, err = stalled.ReadAt(make([]byte, len(file)), 0)
	wantRetryable(t, err, "timeout")
	_, err = hasty.Put(log, binlog.UUID{9}, first)
	wantRetryable(t, err, "timeout")

	// A server that stops does not wait for the timeout.
	time.AfterFunc(50*time.Millisecond, patient.Close)
	_, err = patient.Open(key, "")
	wantRetryable(t, err, "canceled")

	link.Release()
	rest := make([]byte, len(file))
	must(t, mysqltest.Poll(func() (bool, error) { _, err := stalled.ReadAt(rest, 0); return err == nil, nil }))
	if !bytes.Equal(rest, file) {
		t.Error("the bytes differ after the stall")
	}
}

func refusalsNameTheCause(t *testing.T, weed *s3test.Store) {
	log, _ := closedLog(t, 1, 1e4)
	unused, err := mysqltest.ReservePort()
	must(t, err)
	for remedy, change := range map[string]func(*config.Archive){
		"secret key":         func(c *config.Archive) { c.SecretKey = "a-wrong-s3cret" },
		"archive.access_key": func(c *config.Archive) { c.AccessKey = "nobody" },
		"create the bucket":  func(c *config.Archive) { c.Bucket = "absent" },
		"connection refused": func(c *config.Archive) { c.Endpoint = fmt.Sprint(mysqltest.Host, ":", unused) },
		"HTTPS":              func(c *config.Archive) { c.Secure = true },
	} {
		for _, region := range []string{"", "us-east-1"} {
			s := open(t, weed.Address, change, func(c *config.Archive) { c.Region = region })
			wantRetryable(t, s.Probe(), remedy)
			_, err := s.Put(log, binlog.UUID{9}, first)
			wantRetryable(t, err, remedy)
			_, err = s.Open("ready", "")
			wantRetryable(t, err, remedy)
		}
	}
	s := open(t, weed.Address)
	must(t, s.Probe())
	if _, err := s.Open("absent", ""); !errors.Is(err, fs.ErrNotExist) || s.Failed() {
		t.Errorf("got %v for a missing object", err)
	}
}

func privateAuthority(t *testing.T, weed *s3test.Store) {
	gate := weed.Gate(func(w http.ResponseWriter, r *http.Request, store http.Handler) { store.ServeHTTP(w, r) })
	gate.StartTLS()
	address, ca := gate.Listener.Addr().String(), filepath.Join(t.TempDir(), "ca.pem")
	wantRetryable(t, open(t, address, func(c *config.Archive) { c.Secure = true }).Probe(), "archive.ca")

	must(t, os.WriteFile(ca, []byte("no certificate"), 0o600))
	_, err := New(config.Archive{Endpoint: address, Secure: true, CA: ca})
	wantError(t, err, "holds no certificate")

	must(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: gate.Certificate().Raw}), 0o600))
	log, dir := closedLog(t, 1, 1e5)
	if key := put(t, open(t, address, func(c *config.Archive) { c.Secure, c.CA = true, ca }), log); !bytes.Equal(weed.Get(key), local(t, dir, "")) {
		t.Error("the object differs")
	}
}

func damageIsNotArchived(t *testing.T, weed *s3test.Store) {
	log, dir := closedLog(t, 1, 1e5)
	path, file := filepath.Join(dir, first), local(t, dir, "")
	file[5e4] ^= 1
	// This comes after the file is verified, and before it is uploaded.
	gate := weed.Gate(func(w http.ResponseWriter, r *http.Request, store http.Handler) {
		if err := os.WriteFile(path, file, 0o600); err != nil {
			t.Error(err)
		}
		store.ServeHTTP(w, r)
	})
	gate.Start()
	s := open(t, gate.Listener.Addr().String())
	_, err := s.Put(log, binlog.UUID{9}, first)
	wantError(t, err, "has changed")
	_, err = s.Put(log, binlog.UUID{9}, first)
	wantError(t, err, "damaged at "+first+":")
	if keys := weed.Keys(t.Name()); keys != nil {
		t.Errorf("the store has %v", keys)
	}
}

func storeIsNotBelieved(t *testing.T, weed *s3test.Store) {
	gate := weed.Gate(func(w http.ResponseWriter, r *http.Request, store http.Handler) {
		if r.Method != http.MethodPut {
			store.ServeHTTP(w, r)
			return
		}
		store.ServeHTTP(httptest.NewRecorder(), r)
		weed.Put(strings.TrimPrefix(r.URL.Path, "/"+s3test.Bucket+"/"), []byte("garbled"))
	})
	gate.Start()
	log, _ := closedLog(t, 1, 1e5)
	if _, err := open(t, gate.Listener.Addr().String()).Put(log, binlog.UUID{9}, first); !errors.Is(err, ErrDiffers) {
		t.Errorf("got %v from a store that garbles", err)
	}
}
