package archive

import (
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/minio/minio-go/v7"
)

func TestAnUploadEndsOnlyWithTheBytesThatWereVerified(t *testing.T) {
	const verified = "a binlog"
	want := sha256.Sum256([]byte(verified))
	for _, onDisk := range []string{verified, "a binloG", "a bin"} {
		u := &unchanged{in: iotest.OneByteReader(strings.NewReader(onDisk)), left: int64(len(verified)), sum: sha256.New(), want: want[:]}
		sent, err := io.ReadAll(u)
		if same := onDisk == verified; (err == nil) != same || (len(sent) == len(verified)) != same {
			t.Errorf("%q: sent %q, %v", onDisk, sent, err)
		}
	}
}

func TestOnlyAMissingObjectIsWrapped(t *testing.T) {
	s := &Store{}
	if err := s.explain("key", minio.ErrorResponse{Code: minio.NoSuchKey}); !errors.Is(err, fs.ErrNotExist) || s.Failed() {
		t.Errorf("a missing object: %v", err)
	}
	for _, cause := range []error{minio.ErrorResponse{Code: minio.NoSuchBucket}, &url.Error{Op: "Get", Err: io.EOF}} {
		if err := s.explain("key", cause); errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) || !s.Failed() {
			t.Errorf("%v: got %v", cause, err)
		}
	}
}
