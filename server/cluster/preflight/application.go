package preflight

import "github.com/binweave/binweave/server/cluster/handoff"

// application looks at what the node owns for stored programs, views and foreign keys that cannot work as they are.
func (n *nodeCheck) application(mover *handoff.Mover) error {
	if mover == nil {
		return nil
	}
	spans, err := mover.Spans(n.session)
	if err != nil {
		return err
	}
	for _, span := range spans {
		level, effect := LevelError, "no node can write both"
		if span.IsView() {
			level, effect = LevelWarning, "it reads rows that may lag, and cannot write them"
		}
		n.report(level, "dependency", "/* name both in one `binweave handoff` */", "%s, which %s owns: %s", span.Dependency, span.Other, effect)
	}
	stranded, err := mover.StrandedEvents(n.session)
	for _, event := range stranded {
		n.report(LevelWarning, "event", "SET sql_log_bin = 0; "+event.Enable+";", "event %s is disabled here as on a replica, and so runs nowhere", event.Name)
	}
	return err
}
