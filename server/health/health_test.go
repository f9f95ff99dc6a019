package health

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/server/cluster"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantCause takes "" for no error.
func wantCause(t *testing.T, what any, err error, words string) {
	t.Helper()
	if (err == nil) != (words == "") || err != nil && !strings.Contains(err.Error(), words) {
		t.Errorf("%v: got %v, want %q", what, err, words)
	}
}

func upTo(n int64) *binlog.GTIDSet {
	set := &binlog.GTIDSet{}
	set.AddRange(binlog.Series{UUID: binlog.UUID{1}}, 1, n)
	return set
}

func TestApplierVerdicts(t *testing.T) {
	running := &cluster.Subscription{}
	stopped := &cluster.Subscription{Stopped: true, Trouble: "error 1062"}
	connecting := &cluster.Subscription{Trouble: "refused"}
	// A step is a second, at which the log has head transactions and the node has executed some. 0 is no answer.
	type step struct {
		head, executed int64
		link           *cluster.Subscription
		state, alarm   string
	}
	for name, steps := range map[string][]step{
		"always a little behind": {
			{2, 1, running, "streaming", ""}, {3, 2, running, "streaming", ""}, {4, 3, running, "streaming", ""}, {5, 4, running, "streaming", ""},
			{6, 5, running, "streaming", ""}, {7, 6, running, "streaming", ""}, {8, 7, running, "streaming", ""},
		},
		"a restart by setup": {{1, 1, stopped, "stopped", ""}, {1, 1, connecting, "connecting", ""}, {1, 1, running, "streaming", ""}},
		"stopped while the log is idle": {
			{1, 1, stopped, "stopped", ""}, {1, 1, stopped, "stopped", "1062"}, {1, 1, connecting, "connecting", "refused"}, {1, 1, running, "streaming", ""},
		},
		"gone": {{1, 1, nil, "missing", ""}, {1, 1, nil, "missing", "binweave setup"}},
		"silent": {
			{1, 0, nil, "unknown", ""}, {1, 0, nil, "unknown", ""}, {1, 0, nil, "unknown", ""}, {1, 0, nil, "unknown", "cannot tell"}, {1, 1, running, "streaming", ""},
		},
		"lagging, and slow to recover": {
			{2, 1, running, "streaming", ""}, {3, 1, running, "streaming", ""}, {4, 1, running, "streaming", ""}, {5, 1, running, "streaming", ""},
			{6, 1, running, "streaming", ""}, {7, 1, running, "streaming", "lacks 6 of"}, {8, 4, running, "streaming", "check its link"},
			{9, 8, running, "streaming", ""},
		},
	} {
		a := applier{name: "east"}
		for i, s := range steps {
			o := observation{asked: time.Unix(int64(i+1), 0), head: upTo(s.head), link: s.link, err: errors.New("no answer")}
			if s.executed > 0 {
				o.executed, o.err = upTo(s.executed), nil
			}
			v := a.judge(o)
			if v.state != s.state {
				t.Errorf("%s, step %d: the state is %s, want %s", name, i, v.state, s.state)
			}
			wantCause(t, fmt.Sprint(name, ", step ", i), v.cause, s.alarm)
		}
	}
	filtered := observation{head: upTo(1), executed: upTo(1), link: running, filtered: errors.New("has filters")}
	wantCause(t, "filters", (&applier{}).judge(filtered).cause, "has filters")
}

func TestDiskThreshold(t *testing.T) {
	const MiB, GiB = 1 << 20, 1 << 30
	for _, test := range []struct {
		disk
		wasLow bool
		want   string
	}{
		{disk{"d", 7 * MiB, 100 * MiB}, false, "93% full, with 7.0 MiB left"},
		{disk{"d", 7 * GiB, 100 * GiB}, false, "93% full"},
		{disk{"d", 70 * GiB, 1000 * GiB}, false, ""},
		{disk{"d", 9 * GiB, 1000 * GiB}, false, "100% full"},
		{disk{"d", 105 * MiB, 1000 * MiB}, false, ""},
		{disk{"d", 105 * MiB, 1000 * MiB}, true, "90% full"},
		{disk{"d", 111 * MiB, 1000 * MiB}, true, ""},
		{disk{"a filesystem that states no size", 0, 0}, false, ""},
	} {
		wantCause(t, test, test.fault(test.wasLow), test.want)
	}
}

// writeCertificates writes one for each number of days that it has left.
func writeCertificates(t *testing.T, path string, days ...int) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	text := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})
	for _, left := range days {
		template := &x509.Certificate{Subject: pkix.Name{CommonName: fmt.Sprint(left, " days")}, NotAfter: time.Now().AddDate(0, 0, left)}
		der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
		must(t, err)
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	must(t, os.WriteFile(path+".new", text, 0o600))
	must(t, os.Rename(path+".new", path))
}

func TestMonitorRaisesAndClears(t *testing.T) {
	dir := t.TempDir()
	file, channels := filepath.Join(dir, "chain.pem"), []string{"east", "west"}
	certificates := []Certificate{{Name: "served", Path: file, ReadOnce: true}, {Name: "client", Path: file}, {Name: "bundle", Path: file, Authorities: true}}
	m := &Monitor{Alarms: alarm.NewBoard(zap.NewNop()), SkippedDir: dir, InUse: func() ([]string, []Certificate) { return channels, certificates }}
	want := func(alarms map[string]string) {
		t.Helper()
		m.Check()
		raised := m.Alarms.List()
		for _, a := range raised {
			wantCause(t, a.Subject, errors.New(a.Message), alarms[a.Name+" "+a.Subject])
		}
		if len(raised) != len(alarms) {
			t.Errorf("got %+v, want %v", raised, alarms)
		}
	}

	writeCertificates(t, file, 400, 29)
	want(map[string]string{"certificate served": "restart binweave", "certificate client": `"CN=29 days" in ` + file + " expires at"})
	writeCertificates(t, file, -1)
	want(map[string]string{"certificate served": "29 days", "certificate client": "has expired", "certificate bundle": "has expired"})
	writeCertificates(t, file, 31)
	want(map[string]string{"certificate served": "29 days"})
	must(t, os.Remove(file))
	certificates = certificates[1:2]
	want(map[string]string{"certificate client": "cannot tell"})

	certificates = nil
	for _, name := range []string{"east/bin.000001-0000000004", "west/bin.000001-0000000004" + merge.ClashSuffix} {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	want(map[string]string{"diverged east": "quarantined"})
	channels = nil
	want(nil)
}
