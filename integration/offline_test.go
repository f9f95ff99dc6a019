package integration

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

const recorded = "../testdata/recorded"

// mergeOffline runs `binweave merge` twice, checks that both runs wrote the same bytes, and returns the files.
func mergeOffline(t *testing.T, args ...string) []string {
	t.Helper()
	var runs [2][]string
	for i := range runs {
		out := filepath.Join(t.TempDir(), "out")
		succeed(t, append([]string{"merge", "--out", out}, args...)...)
		runs[i] = glob(t, out, "global-bin.[0-9]*")
	}
	if !slices.EqualFunc(runs[0], runs[1], func(a, b string) bool { return bytes.Equal(readFile(t, a), readFile(t, b)) }) {
		t.Errorf("two merges of %v differ", args)
	}
	return runs[0]
}

var (
	xaStatement = regexp.MustCompile(`^XA (START|END|PREPARE|COMMIT|ROLLBACK) (X'\w*',X'\w*',\d+)( ONE PHASE)?`)
	// framing is what mysqlbinlog prints around changes, and a merge may alter.
	framing  = regexp.MustCompile(`^(# |#\d|#Q|#$|/\*!|SET @@(SESSION|session)\.|SET TIMESTAMP|DELIMITER|BEGIN$|COMMIT|ROLLBACK/|ROLLBACK /\* added by mysqlbinlog|$)`)
	loadFile = regexp.MustCompile(`INFILE '[^']*'`)
)

// changes lists the rows and statements of mysqlbinlog's text in the order in
// which they took effect: those of an XA at its commit, or never.
func changes(text string) (lines []string) {
	prepared := map[string][]string{}
	var open string
	for line := range strings.SplitSeq(text, "\n") {
		if xa := xaStatement.FindStringSubmatch(line); xa != nil {
			open = ""
			switch xa[1] {
			case "START":
				open, prepared[xa[2]] = xa[2], nil
			case "COMMIT":
				lines = append(lines, prepared[xa[2]]...)
			}
		} else if framing.MatchString(line) {
			continue
		} else {
			line = loadFile.ReplaceAllString(line, "INFILE")
			if open != "" {
				prepared[open] = append(prepared[open], line)
			} else {
				lines = append(lines, line)
			}
		}
	}
	return lines
}

func TestRecordedLogsMerge(t *testing.T) {
	t.Parallel()
	root := cmp.Or(os.Getenv("BINWEAVE_RECORDED_DIR"), recorded)
	for _, first := range glob(t, root, "*/binlog.000001") {
		dir := filepath.Dir(first)
		t.Run(filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			reader := ""
			if strings.HasPrefix(filepath.Base(dir), "9.") {
				reader = mysqltest.V96
			}
			sources, merged := glob(t, dir, "binlog.[0-9]*"), mergeOffline(t, "node="+dir)
			source, result := readable(t, reader, sources), readable(t, reader, merged)

			got, want := changes(result), changes(source)
			if len(want) == 0 {
				t.Fatal("the source shows no change")
			}
			for i := range max(len(got), len(want)) {
				if i >= min(len(got), len(want)) || got[i] != want[i] {
					t.Fatalf("after %d equal lines\nmerged: %.300q\nsource: %.300q", i, got[i:min(i+3, len(got))], want[i:min(i+3, len(want))])
				}
			}
			if strings.Contains(result, "\nXA ") {
				t.Error("XA is left in the global log")
			}
			txns := transactions(t, merged)
			if anonymous := strings.Count(source, "GTID_NEXT= 'ANONYMOUS'"); anonymous == 0 {
				wantEachOnce(t, txns, gtidsOf(transactions(t, sources)))
			} else {
				wantEachOnce(t, txns, gtidsOf(txns))
				if len(txns) != anonymous {
					t.Errorf("%d transactions became %d", anonymous, len(txns))
				}
			}
		})
	}
}

// A replica of the merged log ends as a server does that replays the node's own files.
func TestRecordedLogsApply(t *testing.T) {
	t.Parallel()
	reference := startServer(t, "", "--local-infile=ON")
	for _, name := range []string{"5.7.20-all", "8.4.2-all", "8.4.2-partial-json"} {
		t.Run(name, func(t *testing.T) {
			dir, err := filepath.Abs(filepath.Join(recorded, name))
			must(t, err)
			must(t, reference.Reset())
			// MySQL refuses what mysqlbinlog prints of an atomic CREATE TABLE … SELECT (error 3977).
			files := glob(t, dir, "binlog.*")
			script := strings.ReplaceAll(mysqlbinlog(t, "", append([]string{"--skip-gtids", "--disable-log-bin"}, files...)...), " START TRANSACTION\n", "\n")
			must(t, reference.Script(strings.NewReader(script), "--local-infile", "--binary-mode"))
			replica := serve(t, byFiles("east", dir)).feed(borrowServer(t))
			must(t, replica.WaitFor(gtidsOf(transactions(t, files))))
			wantSameRows(t, replica, reference, "fx", "fx2")
		})
	}
}

func TestOfflineMergeOfAHandoff(t *testing.T) {
	t.Parallel()
	// One node as a file and one as a folder, with the later owner first.
	merged := mergeOffline(t, "west="+filepath.Join(demoLogs, "west", "binlog.000001"), "east="+filepath.Join(demoLogs, "east"))
	wantEachOnce(t, transactions(t, merged), demoGTIDs(t))
	wantSequence(t, decode[[]sequenceRow](t, succeed(t, "inspect", "sequence", "--json", "--dir", filepath.Dir(merged[0]))),
		"1 lock shop east", "2 unlock shop east", "3 lock shop west", "4 unlock shop.stock west", "5 lock shop.stock east")

	target := borrowServer(t)
	must(t, target.Script(strings.NewReader(mysqlbinlog(t, "", merged...))))
	wantDemoRows(t, target)
}
