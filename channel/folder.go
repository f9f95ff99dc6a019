package channel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
)

// folder reads a node's binlog files where they lie, with no connection to it.
type folder struct {
	path    string
	offline bool
	start   config.Start
	cursor  *record.Cursor
}

type folderLink struct {
	dir string
	// names are the files, oldest first, as of connecting.
	names []string
	// single is set if one file was named, whose neighbours are not to be read.
	single bool
	tail   *tail
}

// Files lists the paths of the binlogs that a channel reads at path, oldest first.
func Files(path string) ([]string, error) {
	l, err := (&folder{path: path, offline: true, cursor: record.NewCursor()}).list()
	if err != nil {
		return nil, err
	}
	paths := make([]string, len(l.names))
	for i, name := range l.names {
		paths[i] = filepath.Join(l.dir, name)
	}
	return paths, nil
}

func (f *folder) connect(ctx context.Context) (link, *node, error) {
	l, err := f.list()
	if err != nil {
		return nil, nil, err
	}
	n, err := f.identify(ctx, l)
	if err != nil {
		l.Close()
		return nil, nil, err
	}
	return l, n, nil
}

func (f *folder) list() (*folderLink, error) {
	if info, err := os.Stat(f.path); f.offline && err == nil && !info.IsDir() {
		return &folderLink{dir: filepath.Dir(f.path), names: []string{filepath.Base(f.path)}, single: true}, nil
	}
	series, err := listBinlogs(f.path)
	if err != nil {
		return nil, fmt.Errorf("%w; check the path, and that its storage is mounted", err)
	}
	for _, known := range []string{f.cursor.Position.File, f.start.File} {
		if base, _, ok := binlog.SplitFileName(known); ok && series[base] != nil {
			return &folderLink{dir: f.path, names: series[base]}, nil
		}
	}
	// A data directory may hold a replica's relay logs as well.
	maps.DeleteFunc(series, func(base string, _ []string) bool { return len(series) > 1 && strings.Contains(base, "relay") })
	bases := slices.Sorted(maps.Keys(series))
	switch len(bases) {
	case 0:
		return nil, fmt.Errorf("%s holds no binlog file such as binlog.000001; name the folder that the node's log_bin is in", f.path)
	case 1:
		return &folderLink{dir: f.path, names: series[bases[0]]}, nil
	default:
		return nil, halt("%s holds several logs (%s); keep one node's binlogs in a folder, or give the channel a start file", f.path, strings.Join(bases, ", "))
	}
}

// listBinlogs returns a folder's numbered files by base name, oldest first.
func listBinlogs(dir string) (map[string][]string, error) {
	entries, err := os.ReadDir(dir)
	series := map[string][]string{}
	for _, entry := range entries {
		if base, _, ok := binlog.SplitFileName(entry.Name()); ok && !entry.IsDir() {
			series[base] = append(series[base], entry.Name())
		}
	}
	for _, names := range series {
		slices.SortFunc(names, func(a, b string) int { return binlog.Position{File: a}.Compare(binlog.Position{File: b}) })
	}
	return series, err
}

var autoConf = regexp.MustCompile(`(?m)^server-uuid\s*=\s*(\S+)`)

// identify learns whose binlog this is. A file does not state its server's
// UUID, so that comes from auto.cnf beside it or else from the first
// transaction that the server wrote itself.
func (f *folder) identify(ctx context.Context, l *folderLink) (*node, error) {
	finder := &identityFinder{node: f.cursor.Node}
	text, _ := os.ReadFile(filepath.Join(l.dir, "auto.cnf")) // it need not be there
	if match := autoConf.FindSubmatch(text); match != nil {
		if uuid, err := binlog.ParseUUID(string(match[1])); err == nil {
			finder.node.UUID = uuid
		}
	}
	if f.cursor.Origin == nil {
		r := reader{visitor: finder}
		err := r.run(ctx, l, request{from: binlog.Position{File: f.start.File, Offset: binlog.FirstEvent}})
		if !finder.entered {
			if isEnd(err) {
				err = fmt.Errorf("%s ends before its first event; if it is a copy, copy it again", filepath.Join(l.dir, r.at.File))
			}
			return nil, err
		}
		// Any other fault is met again, after the transactions that precede it.
	}
	return &node{Node: finder.node}, nil
}

// isEnd reports that a stream which does not follow has no more.
func isEnd(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

type identityFinder struct {
	nopVisitor
	node    record.Node
	entered bool
}

func (s *identityFinder) enter(_ binlog.Position, f fileHeader) error {
	s.entered, s.node.ServerID = true, f.ServerID
	if s.node.UUID != (binlog.UUID{}) {
		return errStop
	}
	return nil
}

func (s *identityFinder) begin(t *transaction, _ binlog.Event) error {
	if t.opening.GTID.Number == 0 {
		return errStop // a node without GTIDs
	}
	return nil
}

func (s *identityFinder) event(t *transaction, e binlog.Event, _ binlog.Query) error {
	// Operators inject empty transactions under other servers' GTIDs.
	changesData := e.Type() == binlog.TypeTableMap || t.step == binlog.StepAlone || t.step == binlog.StepStatement
	if changesData && !t.replicated {
		s.node.UUID = t.opening.GTID.UUID
		return errStop
	}
	return nil
}

func (l *folderLink) stream(ctx context.Context, req request) (eventStream, error) {
	l.Close()
	if req.from.File == "" {
		req.from.File = l.names[0]
	} else if !slices.Contains(l.names, req.from.File) {
		return nil, haltAt(req.from, "%w: %s holds %s to %s; %s", errNoFile, l.dir, l.names[0], l.names[len(l.names)-1], remedyPurged)
	}
	l.tail = &tail{ctx: ctx, dir: l.dir, single: l.single, req: req}
	return l.tail, l.tail.open(req.from)
}

func (l *folderLink) Close() {
	if l.tail != nil {
		l.tail.close()
	}
}
