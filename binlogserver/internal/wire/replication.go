package wire

import (
	"math"
	"path"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// Registration is the body of COM_REGISTER_SLAVE, less the password.
type Registration struct {
	ServerID uint32
	Host     string
	Port     uint16
}

// ParseRegistration reads the body of COM_REGISTER_SLAVE.
func ParseRegistration(body []byte) (Registration, error) {
	in := binlog.Fields{Rest: body}
	var r Registration
	r.ServerID = uint32(in.Fixed(4))
	r.Host = string(in.Bytes(in.Fixed(1)))
	in.Bytes(in.Fixed(1)) // user
	in.Bytes(in.Fixed(1)) // password
	r.Port = uint16(in.Fixed(2))
	if in.Short {
		return Registration{}, Errorf(mysql.ER_UNKNOWN_ERROR, "Wrong parameters to function register_replica")
	}
	return r, nil
}

// DumpRequest is the body of COM_BINLOG_DUMP or COM_BINLOG_DUMP_GTID.
type DumpRequest struct {
	ServerID uint32
	// From has no file name if the server is to choose.
	From binlog.Position
	// Have is nil for a dump by position.
	Have *binlog.GTIDSet
	// NonBlocking ends the dump at the end of the log.
	NonBlocking bool
	HeartbeatV2 bool
}

const (
	dumpNonBlocking = 1
	dumpHeartbeatV2 = 2
)

// ParseDumpRequest reads the body of either dump command.
func ParseDumpRequest(command byte, body []byte) (DumpRequest, error) {
	in := binlog.Fields{Rest: body}
	var r DumpRequest
	var flags uint64
	var name binlog.Fields
	if command == mysql.COM_BINLOG_DUMP {
		r.From.Offset = int64(in.Fixed(4))
		flags = in.Fixed(2)
		r.ServerID = uint32(in.Fixed(4))
		name.Rest = in.Rest
	} else {
		flags = in.Fixed(2)
		r.ServerID = uint32(in.Fixed(4))
		name.Rest = in.Bytes(in.Fixed(4))
		r.From.Offset = int64(min(in.Fixed(8), math.MaxInt64))
		var err error
		if r.Have, err = binlog.DecodeGTIDSet(in.Bytes(in.Fixed(4))); err != nil && !in.Short {
			return DumpRequest{}, mysql.NewDefaultError(mysql.ER_MALFORMED_GTID_SET_ENCODING)
		}
	}
	// Clients pad the name with NULs, or give it as the index file has it.
	if file := name.Terminated(); file != "" {
		r.From.File = path.Base(file)
	}
	r.NonBlocking = flags&dumpNonBlocking != 0 || r.ServerID == 0
	r.HeartbeatV2 = flags&dumpHeartbeatV2 != 0
	return r, checkRead(in)
}
