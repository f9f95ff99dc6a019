package handoff

// A move passes a unit from its old owner to a new one by two sequence events:
//
//	fencing     fence the old owner, which waits for its open transactions      writes pause
//	unlocking   the old owner writes the unlock, which so follows all its writes
//	catchingUp  the unlock is merged, and the new owner applies the log up to it
//	locking     the new owner writes the lock
//	lifting     the lock is merged, and the new owner's fence is lifted         writes go on
//	closing     run the hook, and take the move out of the journal
//
// The journal has the move before its first step, but not how far it has come: a step whose answer was
// lost may have happened all the same. So after a crash, or a failed write of an event, the move looks for
// its events in the log and on the nodes. Without an event it is undone, and with one it goes on.
//
// Two nodes must never both follow the unlock with a lock. The journal therefore names the one node that may
// lock. If the new owner is too slow, the journal is changed to name the old owner, who locks again. That is
// done only in catchingUp, where the new owner is known not to have locked.
//
// The moves of a batch go through these phases together. Each old owner writes its unlocks in one
// transaction, and the new owner all locks in one. Once any unlock is written, the others follow.
//
// This file decides, and has no I/O or clock. steps.go carries out the actions, and testdata has transcripts.

// phase is the step that a move is in.
type phase string

const (
	journalled phase = "journalled"
	fencing    phase = "fencing"
	unlocking  phase = "unlocking"
	catchingUp phase = "catching up"
	locking    phase = "locking"
	lifting    phase = "lifting"
	closing    phase = "closing"

	findingUnlock phase = "finding the unlock"
	findingLock   phase = "finding the lock"
	undoing       phase = "undoing"      // no event is written, so only the fences are taken back
	turningBack   phase = "turning back" // the journal is changed to let the old owner lock
	givingBack    phase = "giving back"  // the old owner locks again
	handingBack   phase = "handing back" // the new owner has locked but stays fenced, so a second move reverses this one

	// The final phases have no actions. Only an unfinished move is still in the journal, and Run resumes it.
	done       phase = "done"
	aborted    phase = "aborted"
	handedBack phase = "handed back"
	unfinished phase = "unfinished"
)

// moveKind says who writes a move's events.
type moveKind string

const (
	transfer moveKind = "transfer"  // the old owner unlocks, and the new one locks
	claim    moveKind = "claim"     // the unit has no owner, so there is only the lock
	takeover moveKind = "takeover"  // the old owner is lost, and binweave writes the unlock
	giveBack moveKind = "give-back" // a transfer that was turned back: the old owner unlocked, and locks
)

type state struct {
	phase phase
	kind  moveKind
	// recovering is set once the move has looked for its events. A further failure is left to Run, and so cannot loop.
	recovering bool
	// mayHandBack is set until a requested transfer has tried that. A move that is itself a hand-back never does.
	mayHandBack bool
}

// event starts a move, or is the outcome of the actions of its phase. Those run in order until one does not succeed.
type event string

const (
	requested event = "requested" // the move has just been journalled
	resumed   event = "resumed"   // the move was found in the journal
	succeeded event = "succeeded"
	notFound  event = "not-found" // the sequence event is not written, or the hand-back has left no trace
	blocked   event = "blocked"   // other sessions on a node keep a fence from changing
	failed    event = "failed"    // the action may have taken effect, or not
	stopped   event = "stopped"   // the server is stopping, or no longer leads
)

type action string

const (
	startTimer      action = "start timer" // the waits that follow share one max-pause
	raiseFences     action = "raise fences"
	writeUnlock     action = "write unlock"
	awaitUnlock     action = "await unlock"
	catchUp         action = "catch up"
	writeLock       action = "write lock"
	awaitLock       action = "await lock"
	liftFence       action = "lift fence"
	runHook         action = "run hook"
	findUnlock      action = "find unlock"
	findLock        action = "find lock"
	restoreFences   action = "restore fences"
	handBack        action = "hand back"
	journalTurnBack action = "journal turn back"
	journalUndone   action = "journal undone"
	journalEnd      action = "journal end"
)

// next returns the state after an event, and what to do there. It returns no actions once the move is in a final phase.
func next(s state, e event) (state, []action) {
	switch e {
	case requested:
		return s.enter(fencing, startTimer, raiseFences)
	case resumed:
		return s.recover()
	case succeeded:
		return s.afterSuccess()
	case notFound:
		return s.afterNotFound()
	case blocked, failed:
		return s.afterFailure(e)
	}
	return s.enter(unfinished)
}

func (s state) enter(p phase, actions ...action) (state, []action) {
	s.phase = p
	return s, actions
}

func (s state) afterSuccess() (state, []action) {
	switch s.phase {
	case fencing:
		if s.kind == claim {
			return s.enter(catchingUp, catchUp)
		}
		return s.enter(unlocking, writeUnlock)
	case unlocking:
		return s.enter(catchingUp, awaitUnlock, catchUp)
	case catchingUp:
		return s.enter(locking, writeLock)
	case locking, findingLock:
		if s.kind == giveBack { // no other node has locked, so the old owner need not wait for its channel
			return s.enter(givingBack, liftFence, startTimer, awaitLock, journalEnd)
		}
		return s.enter(lifting, startTimer, awaitLock, liftFence)
	case lifting:
		return s.enter(closing, runHook, journalEnd)
	case closing:
		return s.enter(done)
	case findingUnlock:
		return s.enter(findingLock, findLock)
	case turningBack:
		s.kind = giveBack
		return s.recover()
	case undoing, givingBack:
		return s.enter(aborted)
	case handingBack:
		return s.enter(handedBack)
	}
	panic("handoff: nothing can succeed in the phase " + s.phase)
}

func (s state) afterNotFound() (state, []action) {
	switch {
	case s.phase == handingBack:
		return s.enter(lifting, startTimer, awaitLock, liftFence)
	case s.phase == findingUnlock || s.kind == claim:
		return s.enter(undoing, restoreFences, journalUndone)
	case s.kind == giveBack:
		return s.enter(locking, writeLock)
	}
	return s.enter(catchingUp, startTimer, awaitUnlock, catchUp)
}

func (s state) afterFailure(e event) (state, []action) {
	switch {
	case s.phase == fencing:
		return s.enter(undoing, restoreFences, journalUndone)
	case s.phase == catchingUp && s.kind == transfer:
		return s.enter(turningBack, journalTurnBack)
	case s.phase == lifting && e == blocked && s.mayHandBack:
		s.mayHandBack = false
		return s.enter(handingBack, handBack)
	case (s.phase == unlocking || s.phase == catchingUp || s.phase == locking) && !s.recovering:
		return s.recover()
	}
	// That includes turningBack: only the journal can tell which node may lock now.
	return s.enter(unfinished)
}

// recover looks for the first of the move's events that may be missing.
func (s state) recover() (state, []action) {
	s.recovering = true
	if s.kind == transfer || s.kind == takeover {
		return s.enter(findingUnlock, findUnlock)
	}
	return s.enter(findingLock, findLock)
}
