package archive

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"path"

	"github.com/minio/minio-go/v7"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/storage"
)

// ErrDiffers marks an object that is not what its key says.
var ErrDiffers = errors.New("differs from the file on this disk")

// Put stores the parts of a closed file that the store lacks, and returns their key.
func (s *Store) Put(log *storage.Log, uuid binlog.UUID, name string) (key string, err error) {
	whole, sums := sha256.New(), map[string][]byte{}
	for _, suffix := range storage.Parts() {
		sum := sha256.New()
		if err := log.ReadPart(name, suffix, io.MultiWriter(untilClosed{s.life}, whole, sum)); errors.Is(err, storage.ErrCorrupt) {
			return "", fmt.Errorf("%w; copy the file from a mirror or a backup, or give it up with `binweave purge --force`", err)
		} else if err != nil {
			return "", err
		}
		sums[suffix] = sum.Sum(nil)
	}
	key = path.Join(s.cfg.Prefix, uuid.String(), fmt.Sprintf("%s-%.8x", name, whole.Sum(nil)))
	for _, suffix := range storage.Parts() {
		err := s.compare(key+suffix, sums[suffix])
		if errors.Is(err, fs.ErrNotExist) {
			if err = s.upload(log, name, suffix, key, sums[suffix]); err == nil {
				err = s.compare(key+suffix, sums[suffix])
			}
		}
		if err != nil {
			return "", err
		}
	}
	return key, nil
}

// untilClosed ends a long read of this disk.
type untilClosed struct{ life context.Context }

func (w untilClosed) Write(p []byte) (int, error) { return len(p), w.life.Err() }

// compare reads an object whole. An ETag would not do: what it is a digest of varies with the store and its encryption.
func (s *Store) compare(key string, want []byte) error {
	body, _, err := s.get(key, 0)
	if err != nil {
		return err
	}
	defer body.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, body); err != nil {
		return s.explain(key, err)
	}
	if !bytes.Equal(sum.Sum(nil), want) {
		return s.differs(key)
	}
	return nil
}

func (s *Store) differs(key string) error {
	return fmt.Errorf("the object %s in bucket %s %w; delete the object, and it is uploaded again", key, s.cfg.Bucket, ErrDiffers)
}

func (s *Store) upload(log *storage.Log, name, suffix, key string, sum []byte) error {
	part, err := log.OpenPart(name, suffix)
	if err != nil {
		return err
	}
	defer part.Close()
	size, err := part.Size()
	if err != nil {
		return err
	}
	in := &unchanged{in: io.NewSectionReader(part, 0, size), left: size, sum: sha256.New(), want: sum}
	// With a digest to send, the library holds one piece of 16 MiB at a time.
	_, err = s.client.Client.PutObject(s.life, s.cfg.Bucket, key+suffix, in, size, minio.PutObjectOptions{SendContentMd5: true, DisableContentSha256: true})
	if in.failed != nil {
		return fmt.Errorf("cannot read %s: %w; check the disk", name+suffix, in.failed)
	} else if err != nil {
		return s.explain(key+suffix, err)
	}
	return nil
}

// unchanged withholds its last bytes unless all are those that were verified, so that no other object is ever completed.
type unchanged struct {
	in     io.Reader
	left   int64
	sum    hash.Hash
	want   []byte
	failed error
}

func (u *unchanged) Read(p []byte) (int, error) {
	n, err := u.in.Read(p)
	u.sum.Write(p[:n])
	u.left -= int64(n)
	if err != nil && !errors.Is(err, io.EOF) {
		u.failed = err
	} else if (u.left == 0 || err != nil) && !bytes.Equal(u.sum.Sum(nil), u.want) {
		u.failed = errors.New("it has changed since it was verified")
	}
	if u.failed != nil {
		return 0, u.failed
	}
	return n, err
}

// Check makes sure that the store still has each part of an archived file, as long as it is on this disk.
func (s *Store) Check(log *storage.Log, f storage.File) error {
	for _, suffix := range storage.Parts() {
		key := f.Archived + suffix
		stored, err := s.client.StatObject(s.life, s.cfg.Bucket, key, minio.StatObjectOptions{})
		if err != nil {
			return s.explain(key, err)
		}
		want := f.Size
		if suffix != "" {
			part, err := log.OpenPart(f.Name, suffix)
			if err != nil {
				return err
			}
			want, err = part.Size()
			part.Close()
			if err != nil {
				return err
			}
		}
		if stored.Size == want {
			continue
		}
		if err := log.ReadPart(f.Name, suffix, io.Discard); err != nil {
			return fmt.Errorf("%s; restore it from the object %s", err.Error(), key) // not wrapped: the object is not what is missing
		}
		return s.differs(key)
	}
	return nil
}

// Has returns an error unless the store has an object.
func (s *Store) Has(key string) error {
	if _, err := s.client.StatObject(s.life, s.cfg.Bucket, key, minio.StatObjectOptions{}); err != nil {
		return s.explain(key, err)
	}
	return nil
}
