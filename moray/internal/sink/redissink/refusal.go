package redissink

import (
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/redislink"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

// refusal is a command that the target has refused.
type refusal struct {
	text string
	// id is zero unless skipping the command's transaction would help. That leaves out rest more commands.
	id   binlog.GTID
	rest int
}

// settingFaults are in the reasons for which a target would refuse other transactions too.
var settingFaults = []string{"DB index is out of range", "NOPERM", "ACL failure", "The user executing the script", "OOM ", "READONLY"}

// refusal describes the script's command at an index.
func (t *target) refusal(index int, reason string) refusal {
	s := &t.script
	command := s.unpack()[index]
	what := fmt.Sprintf("%.30s", command[0])
	if len(command) > 1 {
		what += fmt.Sprintf(" %.80q", command[1])
	}
	ofSetting := slices.ContainsFunc(settingFaults, func(words string) bool { return strings.Contains(reason, words) })
	if end := strings.LastIndex(reason, " script: "); end >= 0 && !ofSetting {
		reason = reason[:end]
	}
	if strings.Contains(reason, "DUMP payload version") {
		reason += " (the target is too old for the way in which the source keeps this key)"
	}
	r := refusal{text: fmt.Sprintf("the target refuses %s: %s", what, reason)}
	for _, span := range s.spans {
		if index < span.sent {
			r.id, r.rest = span.id, span.sent-index-1
			for _, place := range span.own {
				if place > index {
					r.rest--
				}
			}
			break
		}
		index -= span.sent
	}
	// The numbers of a copy, and of keys that were read again, stand for other keys the next time.
	if ofSetting || !s.counted || t.copy != nil || r.id.Series == change.Series(t.flow, redislink.RepairSeries) {
		r.id = binlog.GTID{}
	}
	return r
}

// unapplied returns the halt for a script of which nothing counts as applied.
func (r refusal) unapplied() error {
	if r.id.Number == 0 {
		return serial.TargetFaultf("", "%s; fix that there", r.text)
	}
	return change.Skippable(change.Haltf(r.id, "", "%s; fix that there", r.text))
}

// torn returns the halt for a script that has run up to the command.
func (r refusal) torn() error {
	if r.id.Number == 0 {
		return change.Haltf(r.id, "", "%s; %w, and the flow goes on once that is fixed there, or the key is deleted at the source", r.text, serial.ErrTorn)
	}
	return change.Haltf(r.id, "", "%s; %w, so the flow will go on from this very command; fix that there, or `binweave moray rewind` for a new copy, "+
		"or `binweave moray skip` it, which leaves out %d more commands of its transaction", r.text, serial.ErrTorn, r.rest)
}

// overrun returns the halt for a MULTI that has gone on past the command.
func (r refusal) overrun() error {
	return change.Haltf(binlog.GTID{}, "", "%s; %w, nor what came after, and needs a new copy", r.text, serial.ErrTorn)
}
