package role

import "fmt"

// Saved is the part of a server's role that outlives a restart, in server.json.
// It belongs to one data directory, and mirrors do not copy it.
type Saved struct {
	// Disk tells this data directory from one that has replaced it.
	Disk string `json:"disk"`
	// Follows is the server to copy, without etcd. It is empty for the active one.
	Follows string `json:"follows,omitempty"`
	// Configured is the source that the configuration last named. A promotion changes
	// Follows and not the configuration, which counts again only once it is edited.
	Configured string `json:"configured,omitempty"`
	// Copy is set while the log is another server's, of which SourceFile is the newest file heard of.
	Copy       bool `json:"copy,omitempty"`
	SourceFile int  `json:"source_file,omitempty"`
	// MayLackEnd is set if the log may end short of what was served, so that its
	// next term must keep clear of the positions that clients may have seen.
	MayLackEnd bool `json:"usurps,omitempty"`
	// JoinedElections is set once the server has led, or copied a leader, by etcd's word.
	// From then on, an etcd without keys has lost them, and is not a new one.
	JoinedElections bool `json:"elects,omitempty"`

	// The rest counts only without etcd.

	// Head is the active server as last heard of, if other mirrors lie between it and this one.
	Head string `json:"head,omitempty"`
	// Promoted is set from a promotion until its term has begun.
	Promoted bool `json:"promoted,omitempty"`
	// Witnessed is set once the log has had a mirror, a restore or a member. From then on
	// the server asks the nodes whether another has taken over.
	Witnessed bool `json:"witnessed,omitempty"`
	// Superseded says how the nodes showed that. The server stays idle until it is promoted or given a source.
	Superseded string `json:"superseded,omitempty"`
}

// TwoActiveAlarm is the cause of that alarm, or nil.
func (s *Saved) TwoActiveAlarm() error {
	if s.Superseded == "" {
		return nil
	}
	return fmt.Errorf("%s, so this server has stepped down, and its readers get nothing new; point them at the active server, and give this one "+
		"mirror in place of channels; if the other server is gone for good, run `binweave promote` here", s.Superseded)
}

// Start applies the configuration's source, which is empty for none, and names a directory that has
// no server.json. If such a one has a log, that was restored from a backup.
func (s *Saved) Start(configured, newDisk string, hasLog bool) {
	if s.Configured != configured {
		s.Follows, s.Configured = configured, configured
	}
	if s.Disk == "" {
		s.Disk, s.MayLackEnd = newDisk, hasLog
	}
}

// BeginCopy notes that the log follows a source from now on.
func (s *Saved) BeginCopy() {
	s.Copy, s.MayLackEnd, s.Promoted, s.Superseded = true, false, false, ""
}

// BeginTerm notes that the first commit of this server's term is durable.
func (s *Saved) BeginTerm(elected bool) {
	s.Copy, s.SourceFile, s.MayLackEnd, s.JoinedElections = false, 0, false, elected
	s.Head, s.Promoted = "", false
}

// Promote notes a promotion, which is complete if the log has all that was served.
// With etcd, the server is a mirror until it has won the election.
func (s *Saved) Promote(complete, hasEtcd bool) {
	s.MayLackEnd, s.Superseded = s.MayLackEnd || !complete, ""
	if !hasEtcd {
		s.Follows, s.Copy, s.Promoted = "", false, true
	}
}
