package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// fault is one thing wrong with a configuration.
type fault struct {
	line    int
	key     string // dotted, as in channels.tls.mode
	message string // the cause, a semicolon, the remedy
}

func (f *fault) String() string {
	if f.key == "" {
		return f.message
	}
	return f.key + ": " + f.message
}

// invalid makes a fault with no line yet.
func invalid(key, format string, args ...any) *fault {
	return &fault{key: key, message: fmt.Sprintf(format, args...)}
}

func (n *node) fault(format string, args ...any) *fault {
	return n.locate(invalid("", format, args...))
}

// locate gives f the line of its key below n, or of the nearest section that
// the file does have.
func (n *node) locate(f *fault) *fault {
	if f == nil {
		return nil
	}
	for key := range strings.SplitSeq(f.key, ".") {
		child := n.find(key)
		if child == nil {
			break
		}
		n = child
	}
	f.line = n.line
	return f
}

var plainValue = regexp.MustCompile(`^[\pL\pN_./+, -]*(:\d{1,6})?$`)

// shown quotes a value for a message, unless it could hold a password, as
// user:password@host does.
func shown(value string) string {
	if utf8.RuneCountInString(value) > 100 || !plainValue.MatchString(value) || strings.Contains(strings.ToLower(value), "pass") {
		return "the value"
	}
	return strconv.Quote(value)
}
