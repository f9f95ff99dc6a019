package serial

import (
	"errors"
	"fmt"
	"os"

	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/wire"
)

// spool is parts of a transaction in a file that has no name, so that a crash leaves nothing.
type spool struct {
	file    *os.File
	encoder wire.Encoder
	sizes   []int
}

func newSpool(dir string) (*spool, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(dir, "large-")
	if err != nil {
		return nil, err
	} else if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &spool{file: file}, nil
}

func (s *spool) add(t *change.Txn) error {
	n, err := s.file.Write(s.encoder.Append(nil, t))
	s.sizes = append(s.sizes, n)
	if err != nil {
		return fmt.Errorf("spooling a large transaction: %w; make room in data_dir", err)
	}
	return nil
}

func (s *spool) each(visit func(*change.Txn) error) error {
	var decoder wire.Decoder
	var offset int64
	for _, size := range s.sizes {
		var txns []*change.Txn
		data := make([]byte, size)
		_, err := s.file.ReadAt(data, offset)
		offset += int64(size)
		if err == nil {
			txns, err = decoder.Decode(data)
		}
		if err != nil {
			return fmt.Errorf("reading a large transaction back: %w", err)
		} else if err := visit(txns[0]); err != nil {
			return err
		}
	}
	return nil
}

func closeSpools(pieces []txnPart) {
	for _, p := range pieces {
		if p.spool != nil {
			_ = p.spool.file.Close() // nothing is to be kept
		}
	}
}
