package binlog

// Session is the settings under which a statement ran, as far as they bear on DDL.
type Session struct {
	// Micros is when it began, in microseconds since 1970, or 0.
	Micros  int64  `json:"micros,omitempty"`
	SQLMode uint64 `json:"sql_mode"`
	// The rest of these are ids of collations, or 0. Client stands for its character set.
	Client     int `json:"client,omitempty"`
	Connection int `json:"connection,omitempty"`
	Server     int `json:"server,omitempty"`
	// UTF8MB4 is what that character set defaults to. MySQL 5.7 does not say.
	UTF8MB4  int    `json:"utf8mb4,omitempty"`
	TimeZone string `json:"time_zone,omitempty"`
	// SystemZone is not in the event. A reader that has asked the server sets it if TimeZone is SYSTEM.
	SystemZone string `json:"system_zone,omitempty"`
	// Locale is the number of lc_time_names, which is 0 for en_US.
	Locale int `json:"locale,omitempty"`
	// Increment and Offset are those of auto_increment, or 0 for 1.
	Increment          int  `json:"increment,omitempty"`
	Offset             int  `json:"offset,omitempty"`
	NoForeignKeyChecks bool `json:"no_foreign_key_checks,omitempty"`
	// ImplicitTimestamps is explicit_defaults_for_timestamp=OFF.
	ImplicitTimestamps bool `json:"implicit_timestamps,omitempty"`
	// HasXID is set for DDL that committed atomically, as MySQL 8 does for InnoDB.
	HasXID bool `json:"-"`
	// ListsDatabases is set if the event names the databases that the statement wrote.
	ListsDatabases bool `json:"-"`
}

// ThreadID names the session that ran the statement of a query event, which ParseQuery has accepted.
func (e Event) ThreadID() uint32 { return le.Uint32(e.Body()) }

// Session reads the settings of the statement of e.
func (q Query) Session(e Event) Session {
	s := q.settings()
	s.Micros += int64(e.Timestamp()) * 1e6
	return s
}

// SQLMode returns the sql_mode bits under which the statement ran.
func (q Query) SQLMode() uint64 { return q.settings().SQLMode }

// ClientCollation returns the id of a collation of the character set in which
// the statement is written, or 0 if the event does not say.
func (q Query) ClientCollation() int { return q.settings().Client }

func (q Query) settings() Session {
	s, _ := q.readStatus()
	return s
}

// readStatus also returns the invoker's name and host.
func (q Query) readStatus() (s Session, invoker [2][]byte) {
	const noForeignKeyChecks, databasesOverflow = 1 << 26, 254
	in := Fields{Rest: q.status}
	// The numbers are those of Query_event_status_vars in MySQL's statement_events.h.
	for len(in.Rest) > 0 && !in.Short {
		switch in.Fixed(1) {
		case 0:
			s.NoForeignKeyChecks = in.Fixed(4)&noForeignKeyChecks != 0
		case 1:
			s.SQLMode = in.Fixed(8)
		case 3:
			s.Increment, s.Offset = int(in.Fixed(2)), int(in.Fixed(2))
		case 4:
			s.Client, s.Connection, s.Server = int(in.Fixed(2)), int(in.Fixed(2)), int(in.Fixed(2))
		case 5:
			s.TimeZone = string(in.Bytes(in.Fixed(1)))
		case 6: // the catalog
			in.Bytes(in.Fixed(1))
		case 7:
			s.Locale = int(in.Fixed(2))
		case 8: // collation_database
			in.Bytes(2)
		case 9: // the tables of an update
			in.Bytes(8)
		case 11:
			invoker[0] = in.Bytes(in.Fixed(1))
			invoker[1] = in.Bytes(in.Fixed(1))
		case 12:
			s.ListsDatabases = true
			for n := in.Fixed(1); n > 0 && n != databasesOverflow && !in.Short; {
				if in.Fixed(1) == 0 {
					n--
				}
			}
		case 13:
			s.Micros = int64(in.Fixed(3))
		case 16:
			s.ImplicitTimestamps = in.Fixed(1) == 0
		case 17:
			s.HasXID = true
			in.Bytes(8)
		case 18:
			s.UTF8MB4 = int(in.Fixed(2))
		case 19, 20: // sql_require_primary_key, default_table_encryption
			in.Bytes(1)
		default: // its length is unknown, and so is where the next begins
			return s, invoker
		}
	}
	return s, invoker
}
