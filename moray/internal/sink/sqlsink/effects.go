package sqlsink

import (
	"context"

	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/serial"
	"github.com/binweave/binweave/moray/internal/sqldb"
)

// The rows in a binlog already hold what the source's triggers did, so the target's triggers must not fire.
// They do not hold what its foreign keys did, so the target's must act exactly when the source's have.
// PostgreSQL turns both off together, MySQL only its foreign keys, and the others neither.

// effects is what a batch has found out about one of the target's tables.
type effects struct {
	triggers sqldb.Triggers
	cascades map[change.Op]sqldb.Cascade
}

// readEffects looks for triggers once in each batch, so that one which is made while the flow runs is seen.
func (w *writer) readEffects(ctx context.Context, to *sqldb.Table) (_ *effects, err error) {
	if e := w.effects[to.ID]; e != nil {
		return e, nil
	}
	e := &effects{cascades: map[change.Op]sqldb.Cascade{}}
	if !w.opts.FireTriggers {
		if e.triggers, err = w.session.Triggers(ctx, to); err != nil {
			return nil, err
		}
	}
	w.effects[to.ID] = e
	return e, nil
}

// prepareSession sets the session up for the next statement: an upsert, an update of a key, or a delete.
// unchecked is set if the source's foreign keys did not act on it.
func (w *writer) prepareSession(ctx context.Context, to *sqldb.Table, op change.Op, unchecked bool) error {
	e, err := w.readEffects(ctx, to)
	if err != nil {
		return err
	}
	trigger := e.triggers.Ordinary[op]
	if w.session.Name != config.DialectPostgres {
		if trigger != "" {
			return refuseTrigger(to, trigger, "drop it there")
		}
		return w.bypass(ctx, unchecked)
	}
	const disable = "run ALTER TABLE … DISABLE TRIGGER or DISABLE RULE there"
	cascade, known := e.cascades[op]
	if !known && op != change.Insert {
		if cascade, err = w.session.Cascade(ctx, to, op); err != nil {
			return err
		}
		e.cascades[op] = cascade
	}
	if cascade.Acts && !unchecked && !w.opts.FireTriggers {
		if fired := max(trigger, cascade.Trigger); fired != "" {
			return refuseTrigger(to, fired, "PostgreSQL cannot turn it off and still let a foreign key cascade, so "+disable)
		}
	}
	bypass := trigger != "" || cascade.Acts && unchecked
	if fired := e.triggers.Bypassed[op]; fired != "" && (bypass || w.session.Replica) {
		return refuseTrigger(to, fired, "it is enabled ALWAYS or for REPLICA, so session_replication_role does not suppress it; "+disable)
	}
	err = w.bypass(ctx, bypass)
	const grant = "run there, with the flow's role: GRANT SET ON PARAMETER session_replication_role TO …"
	if !sqldb.Refused(err) {
		return err
	} else if trigger != "" {
		return refuseTrigger(to, trigger, grant+", or disable it")
	}
	return serial.TargetFaultf(to.String(), "the source has changed rows with its foreign keys off, and the target's would change the rows that refer to them; %s", grant)
}

func refuseTrigger(to *sqldb.Table, trigger, remedy string) error {
	return serial.TargetFaultf(to.String(), "the target's %s would fire on rows that are only copied, and could change them or do again what the source has done; "+
		"%s, or give the sink triggers: fire", trigger, remedy)
}

func (w *writer) bypass(ctx context.Context, on bool) error {
	statement := w.session.Bypass(on)
	if on == w.bypassing || statement == "" {
		return nil
	}
	_, err := w.session.ExecContext(ctx, statement)
	if err == nil {
		w.bypassing = on
	}
	return err
}
