package redislink

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/binweave/binweave/moray/internal/change"
)

// A source tells its sink, through the transactions themselves, when the target's own keys must stay.
// The sink may be behind a remote link, where it does not know the source's configuration.

// OwnKeys is a word before FLUSHALL, FLUSHDB, SWAPDB, DEL, UNLINK or FUNCTION. It limits the command to what the flow has written.
const OwnKeys = "MORAY.OWN"

// RepairSeries is the kind of change.Series that numbers the keys which a source has read again.
const RepairSeries = "repair"

// Copy is what a source knows of a full copy.
type Copy struct {
	// Anew is set for a flow's first copy, and for one that an operator has asked for by a rewind.
	Anew bool `json:"anew,omitempty"`
	// Continues is set if the source is known to have had all that the flow has read.
	Continues bool `json:"continues,omitempty"`
	// Run differs once the source's primary has restarted.
	Run string `json:"run"`
	// Keys is their number, and LastDB the highest database that has any.
	Keys   int64 `json:"keys"`
	LastDB int   `json:"last_db"`
}

// Command returns the form in which a Copy travels.
func (c Copy) Command() change.Command {
	text, _ := json.Marshal(c) // no field can fail
	return change.Command{Args: [][]byte{text}}
}

// CopyOf is the inverse of Command. It returns the zero Copy for a transaction without one.
func CopyOf(t *change.Txn) (c Copy, err error) {
	if len(t.Commands) > 0 && len(t.Commands[0].Args) > 0 {
		err = json.Unmarshal(t.Commands[0].Args[0], &c)
	}
	return c, err
}

// LostData reports whether a source counts as having come back empty, given how
// many of the target's keys from it the source still has, and how many it lacks.
func (c Copy) LostData(kept, gone int64) bool {
	return !c.Anew && gone > 0 && (c.Keys == 0 || !c.Continues && gone > kept)
}

// EmptiedAdvice ends the halt of a flow whose source has come back empty.
const EmptiedAdvice = "as after a restart without its data, so the target keeps what it has; restore the source and restart it or, " +
	"to make the target follow the source as it is now, run `binweave moray rewind FLOW --to start`"

// IsSweeping reports a command that takes all of a database's keys.
func IsSweeping(c change.Command) bool {
	name := string(c.Args[0])
	return name == "FLUSHALL" || name == "FLUSHDB" || name == "SWAPDB"
}

// FlushesLibraries reports a command that removes all function libraries.
func FlushesLibraries(c change.Command) bool {
	return string(c.Args[0]) == "FUNCTION" && slices.ContainsFunc(c.Args[1:], func(arg []byte) bool { return bytes.EqualFold(arg, []byte("FLUSH")) }) &&
		!bytes.EqualFold(c.Args[1], []byte("DELETE"))
}

// Words returns texts as a command's arguments.
func Words(all ...string) [][]byte {
	args := make([][]byte, len(all))
	for i, word := range all {
		args[i] = []byte(word)
	}
	return args
}

// Key is one with its database.
type Key struct {
	DB   int
	Name string
}

// Moved returns the two keys of a command that makes one of another.
func Moved(c change.Command) (from, to Key, moves bool) {
	if len(c.Args) < 3 {
		return from, to, false
	}
	switch string(c.Args[0]) {
	case "RENAME", "RENAMENX":
		to = Key{c.DB, string(c.Args[2])}
	case "MOVE":
		to = Key{number(c.Args[2]), string(c.Args[1])}
	case "COPY":
		to = Key{c.DB, string(c.Args[2])}
		if db := afterLast(c.Args[3:], "DB"); db != nil {
			to.DB = number(db)
		}
	default:
		return from, to, false
	}
	return Key{c.DB, string(c.Args[1])}, to, true
}

func number(digits []byte) int {
	n, _ := strconv.Atoi(string(digits)) // the source has checked it
	return n
}

// afterLast returns the argument after the last option of some names, or nil.
func afterLast(args [][]byte, options ...string) []byte {
	for i := len(args) - 2; i >= 0; i-- {
		for _, option := range options {
			if strings.EqualFold(string(args[i]), option) {
				return args[i+1]
			}
		}
	}
	return nil
}

// Effects visits the keys that a command of the replication stream may create, with exists
// set, and those that it names in order to remove them. The command's name is in upper case.
func Effects(c change.Command, visit func(db int, key []byte, exists bool)) {
	args := c.Args
	if len(args) < 2 {
		return
	}
	// The command names count keys, the first at args[first] and the others step apart.
	first, step, count, exists := 1, 1, 1, true
	switch name := string(args[0]); name {
	case "DEL", "UNLINK", "GETDEL":
		count, exists = len(args), false
	case "MSET", "MSETNX":
		step, count = 2, len(args)
	case "JSON.MSET":
		step, count = 3, len(args)
	case "MSETEX":
		first, step, count = 2, 2, number(args[1])
	case "EVAL", "EVALSHA":
		first, count = 3, number(args[min(2, len(args)-1)])
	case "SMOVE", "LMOVE", "BLMOVE", "RPOPLPUSH", "BRPOPLPUSH", "BITOP", "XGROUP":
		first = 2
	case "SORT", "GEORADIUS", "GEORADIUSBYMEMBER":
		if key := afterLast(args[2:], "STORE", "STOREDIST"); key != nil {
			visit(c.DB, key, true)
		}
		return
	case "RENAME", "RENAMENX", "MOVE", "COPY":
		if from, to, moves := Moved(c); moves && from != to {
			visit(to.DB, []byte(to.Name), true)
			visit(from.DB, args[1], name == "COPY")
		}
		return
	case "FUNCTION", "SCRIPT", "FLUSHALL", "FLUSHDB", "SWAPDB", "LMPOP", "ZMPOP":
		return
	}
	for i := first; i < len(args) && count > 0; i, count = i+step, count-1 {
		visit(c.DB, args[i], exists)
	}
}

// MayEmpty returns the keys that a command may remove without saying so: by taking the last element, or by storing an empty result.
func MayEmpty(c change.Command) [][]byte {
	args := c.Args
	if len(args) < 2 {
		return nil
	}
	switch string(args[0]) {
	case "LPOP", "RPOP", "LREM", "LTRIM", "LMOVE", "BLMOVE", "RPOPLPUSH", "BRPOPLPUSH", "SREM", "SPOP", "SMOVE", "HDEL", "HGETDEL",
		"ZREM", "ZPOPMIN", "ZPOPMAX", "ZREMRANGEBYRANK", "ZREMRANGEBYSCORE", "ZREMRANGEBYLEX", "VREM", "JSON.DEL", "JSON.FORGET",
		"SINTERSTORE", "SUNIONSTORE", "SDIFFSTORE", "ZINTERSTORE", "ZUNIONSTORE", "ZDIFFSTORE", "ZRANGESTORE", "GEOSEARCHSTORE":
		return args[1:2]
	case "BITOP", "SORT", "GEORADIUS", "GEORADIUSBYMEMBER", "LMPOP", "ZMPOP", "EVAL", "EVALSHA":
		return args[1:] // it does no harm to look for a key that is none
	}
	return nil
}
