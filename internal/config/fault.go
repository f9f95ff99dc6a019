package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Fault is one thing wrong with a configuration.
type Fault struct {
	Line    int
	Key     string // dotted, as in channels.tls.mode
	Message string // the cause, a semicolon, the remedy
}

func (f *Fault) String() string {
	if f.Key == "" {
		return f.Message
	}
	return f.Key + ": " + f.Message
}

// Invalid makes a fault with no line yet.
func Invalid(key, format string, args ...any) *Fault {
	return &Fault{Key: key, Message: fmt.Sprintf(format, args...)}
}

// Fault makes a fault on the node's line.
func (n *Node) Fault(format string, args ...any) *Fault {
	return n.Locate(Invalid("", format, args...))
}

// Locate gives a fault without a line that of its key below n, or of the nearest
// section that the file does have.
func (n *Node) Locate(f *Fault) *Fault {
	if f == nil || f.Line != 0 {
		return f
	}
	for key := range strings.SplitSeq(f.Key, ".") {
		child := n.Find(key)
		if child == nil {
			break
		}
		n = child
	}
	f.Line = n.Line
	return f
}

var plainValue = regexp.MustCompile(`^[\pL\pN_./+, -]*(:\d{1,6})?$`)

// SafeQuote quotes a value for a message, unless it could hold a password, as
// user:password@host does.
func SafeQuote(value string) string {
	if utf8.RuneCountInString(value) > 100 || !plainValue.MatchString(value) || strings.Contains(strings.ToLower(value), "pass") {
		return "the value"
	}
	return strconv.Quote(value)
}
