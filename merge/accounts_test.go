package merge

import (
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// readAccounts is for channels that log in as binweave.
func (d *clusterDriver) readAccounts(x *candidate) {
	version := 80402
	if d.isOld {
		version = 0
	}
	if len(x.Body) > 0 && d.members.has(x.channel) {
		x.account = parseAccountChange(binlog.Event(x.Body), version, false, func(user string) bool { return user == "binweave" })
	}
}

// reissue lets the statements share the number of their original.
func (d *clusterDriver) reissue(x *candidate, r *reissue) string {
	d.reissued(x, r, x.Opening.GTID, d.number)
	out := " reissued to the others"
	if r.onOrigin {
		out = " reissued to all"
	}
	return strings.Join(append([]string{out}, r.statements...), "\n    ")
}
