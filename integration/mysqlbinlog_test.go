package integration

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// mysqlbinlog runs MySQL's own reader, which must accept every checksum.
func mysqlbinlog(t *testing.T, version string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(mysqltest.Require(t, version).Tool("mysqlbinlog"),
		append([]string{"--no-defaults", "--verify-binlog-checksum", "--local-load=" + t.TempDir()}, args...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil || strings.Contains(stderr.String(), "ERROR") {
		t.Fatalf("mysqlbinlog %v: %v\n%s", args, err, &stderr)
	}
	return string(out)
}

// readable is the files as text, with rows spelled out on lines that start with ###.
func readable(t *testing.T, version string, files []string) string {
	t.Helper()
	return mysqlbinlog(t, version, append([]string{"--base64-output=decode-rows", "--verbose"}, files...)...)
}

// transaction is where a GTID event is.
type transaction struct {
	gtid, file string
	position   int64
}

var gtidNext = regexp.MustCompile(`^SET @@SESSION.GTID_NEXT= '([^']+:\d+)'`)

func transactions(t *testing.T, files []string) (all []transaction) {
	t.Helper()
	var position string
	file := -1
	for line := range strings.Lines(mysqlbinlog(t, "", append([]string{"--base64-output=decode-rows"}, files...)...)) {
		if at, ok := strings.CutPrefix(line, "# at "); ok {
			if position = strings.TrimSpace(at); position == "4" {
				file++
			}
		} else if match := gtidNext.FindStringSubmatch(line); match != nil {
			all = append(all, transaction{match[1], filepath.Base(files[file]), number(t, position)})
		}
	}
	return all
}

func gtidsOf(txns []transaction) string {
	var gtids []string
	for _, txn := range txns {
		gtids = append(gtids, txn.gtid)
	}
	return strings.Join(gtids, ",")
}

// parseGTIDs reads a set part by part, so that a UUID may recur.
func parseGTIDs(t *testing.T, text string) mysql.GTIDSet {
	t.Helper()
	set := mysql.NewMysqlGTIDSet()
	for part := range strings.SplitSeq(text, ",") {
		must(t, set.Update(strings.TrimSpace(part)))
	}
	return &set
}

func contains(t *testing.T, set, subset string) bool {
	t.Helper()
	return parseGTIDs(t, set).Contain(parseGTIDs(t, subset))
}

func wantSameGTIDs(t *testing.T, got, want string) {
	t.Helper()
	if !contains(t, got, want) || !contains(t, want, got) {
		t.Fatalf("GTIDs differ\ngot:  %s\nwant: %s", parseGTIDs(t, got), parseGTIDs(t, want))
	}
}

func wantEachOnce(t *testing.T, txns []transaction, gtidSet string) {
	t.Helper()
	seen := map[string]transaction{}
	for _, txn := range txns {
		if first, ok := seen[txn.gtid]; ok {
			t.Fatalf("a transaction is there twice: %v and %v", first, txn)
		}
		seen[txn.gtid] = txn
	}
	wantSameGTIDs(t, gtidsOf(txns), gtidSet)
}

// steps lists, for each table, the second column's new value in each UPDATE of
// it. Tests count their writes in that column, so the list shows their merged order.
func steps(t *testing.T, files []string) map[string][]int64 {
	t.Helper()
	update := regexp.MustCompile("(?m)^### UPDATE `(\\w+)`.`(\\w+)`\n### WHERE\n(?:###  .*\n)+### SET\n.*\n###   @2=(\\d+)")
	found := map[string][]int64{}
	for _, match := range update.FindAllStringSubmatch(readable(t, "", files), -1) {
		table := match[1] + "." + match[2]
		found[table] = append(found[table], number(t, match[3]))
	}
	return found
}

// wantCountTo checks that the steps are 1, 2, … n.
func wantCountTo(t *testing.T, table string, steps []int64, n int) {
	t.Helper()
	for i, step := range steps {
		if step != int64(i+1) {
			t.Fatalf("%s: write %d was merged in place %d", table, step, i+1)
		}
	}
	if len(steps) != n || n == 0 {
		t.Fatalf("%s: %d writes were merged, of %d", table, len(steps), n)
	}
}

// glob lists files, of which there must be some.
func glob(t *testing.T, dir, pattern string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(dir, pattern))
	if err != nil || len(files) == 0 {
		t.Fatalf("no %s in %s: %v", pattern, dir, err)
	}
	return files
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

// placeFile makes a file appear whole, with its folder.
func placeFile(t *testing.T, path string, data []byte) {
	t.Helper()
	draft := filepath.Join(t.TempDir(), "draft")
	must(t, os.WriteFile(draft, data, 0o600))
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.Rename(draft, path))
}
