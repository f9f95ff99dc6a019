package config

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Decoder stores a node's value, or leaves the default if the node is null. It serves one node.
// A fault that it returns without a line gets that of its key, from the section or list around it.
type Decoder func(*Node) *Fault

// Then returns a decoder that goes on from d to some checks of the same node, and stops at the first fault.
func (d Decoder) Then(checks ...Decoder) Decoder {
	return func(n *Node) *Fault {
		f := d(n)
		for i := 0; f == nil && i < len(checks); i++ {
			f = checks[i](n)
		}
		return f
	}
}

// Fields are the keys of one section.
type Fields map[string]Decoder

var keyLike = regexp.MustCompile(`^[\w-]{1,40}$`)

// Section decodes a map, and refuses keys that are unknown or repeated.
func Section(known Fields) Decoder {
	return func(n *Node) *Fault {
		keys := strings.Join(slices.Sorted(maps.Keys(known)), ", ")
		if n.Shape != MapShape && n.Shape != NullShape {
			return n.Fault("expected keys with values; write key: value, with a space after the colon (the keys here are %s)", keys)
		}
		for _, entry := range n.Items {
			decode, first := known[entry.Key], n.Find(entry.Key)
			respelt := strings.ToLower(strings.ReplaceAll(entry.Key, "-", "_"))
			switch {
			case decode == nil && known[respelt] != nil:
				return entry.Fault("unknown key %q; write %s", entry.Key, respelt)
			case decode == nil && (entry.split || !keyLike.MatchString(entry.Key)):
				return entry.Fault("unknown key, not shown in case it is part of a password; put a space after each colon, and %s (the keys here are %s)", quoteAdvice, keys)
			case decode == nil:
				return entry.Fault("unknown key %q; the keys here are %s", entry.Key, keys)
			case first != entry:
				return entry.Fault("duplicate key %q, already set on line %d; keep one", entry.Key, first.Line)
			}
			if f := entry.Locate(decode(entry)); f != nil {
				f.Key = strings.TrimSuffix(entry.Key+"."+f.Key, ".")
				return f
			}
		}
		return nil
	}
}

// List decodes a list, with the decoder that item returns for each element. It refuses a blank element.
func List[T any](to *[]T, item func(*T) Decoder) Decoder {
	return func(n *Node) *Fault {
		if n.Shape != ListShape && n.Shape != NullShape {
			return n.Fault(`expected a list; start each item with "- " on its own line, or write [a, b]`)
		}
		for _, from := range n.Items {
			var value T
			if f := from.Locate(Required(item(&value))(from)); f != nil {
				return f
			}
			*to = append(*to, value)
		}
		return nil
	}
}

// OneOrList decodes a single value or a list of them, each of which may stand for several elements.
func OneOrList[T any](to *[]T, parse func(string) ([]T, error)) Decoder {
	return func(n *Node) *Fault {
		if n.Shape == ScalarShape {
			return Scalar(to, parse)(n)
		}
		var lists [][]T
		f := List(&lists, func(list *[]T) Decoder { return Scalar(list, parse) })(n)
		*to = slices.Concat(lists...)
		return f
	}
}

// optional decodes a section that stays nil if it is null.
func optional[T any](to **T, section func(*T) Decoder) Decoder {
	return func(n *Node) *Fault {
		if n.Shape == NullShape {
			return nil
		}
		*to = new(T)
		return section(*to)(n)
	}
}

// Required refuses a blank where there is no default to fall back on.
func Required(decode Decoder) Decoder {
	return func(n *Node) *Fault {
		if n.Blank() {
			return n.Fault("the item is empty; fill it in or remove it")
		}
		return decode(n)
	}
}

// Blank reports a value that is null or only spaces.
func (n *Node) Blank() bool {
	return n.Shape == NullShape || n.Shape == ScalarShape && strings.TrimSpace(n.Text) == ""
}

var swallowedPassword = regexp.MustCompile(`(?i)\spassword\s*[:=]`)

// Scalar parses a single value, less the spaces around it.
func Scalar[T any](to *T, parse func(string) (T, error)) Decoder {
	return func(n *Node) *Fault {
		switch {
		case n.Blank():
			return nil
		case n.Shape != ScalarShape:
			return n.Fault("expected a single value; check the indentation, and %s", quoteAdvice)
		case swallowedPassword.MatchString(n.Text):
			return n.Fault("the value runs on into a password; add the missing comma, or the space after password:")
		}
		value, err := parse(strings.TrimSpace(n.Text))
		if err != nil {
			return n.Fault("%v", err)
		}
		*to = value
		return nil
	}
}

// Text decodes any single value.
func Text(to *string) Decoder {
	return Scalar(to, func(s string) (string, error) { return s, nil })
}

// Number decodes a whole number within bounds.
func Number[T int | int64 | uint32 | uint64](to *T, least, most T) Decoder {
	return Scalar(to, func(s string) (T, error) {
		n, err := strconv.ParseUint(s, 10, 64)
		if err != nil || n < uint64(least) || n > uint64(most) {
			return 0, fmt.Errorf("%s is not allowed; write a whole number from %d to %d, in digits only", SafeQuote(s), least, most)
		}
		return T(n), nil
	})
}

// Choice decodes one of some words, in any letter case.
func Choice(to *string, choices ...string) Decoder {
	return Scalar(to, func(s string) (string, error) {
		s = strings.ToLower(strings.ReplaceAll(s, "-", "_"))
		return s, CheckChoice(s, choices)
	})
}

// CheckChoice returns an error that lists the choices, unless s is one.
func CheckChoice(s string, choices []string) error {
	if !slices.Contains(choices, s) {
		return fmt.Errorf("%s is not allowed; write one of %s", SafeQuote(s), strings.Join(choices, ", "))
	}
	return nil
}

// ParseBool reads YAML's and MySQL's words for true and false.
func ParseBool(s string) (bool, error) {
	switch strings.ToLower(s) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%s is not allowed; write true or false", SafeQuote(s))
}

// Absolute resolves a path against the configuration's folder.
func (l Loader) Absolute(path string) (string, error) {
	if err := l.mayRead(path); err != nil {
		return "", err
	} else if strings.HasPrefix(path, "~/") {
		return "", errors.New("~ is not expanded; write the full path")
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path), nil
	}
	return filepath.Join(l.Dir, path), nil
}

// Path decodes a path, and makes it absolute.
func (l Loader) Path(to *string) Decoder { return Scalar(to, l.Absolute) }

// PEMFile is Path for a file that a server must find.
func (l Loader) PEMFile(to *string) Decoder {
	return Scalar(to, func(s string) (string, error) {
		if strings.Contains(s, "-----BEGIN") {
			return "", errors.New("this is the content of a PEM file; save it to a file and give the path")
		}
		path, err := l.Absolute(s)
		if err != nil || l.Client {
			return path, err
		}
		if _, err := os.Stat(path); err != nil {
			return "", fmt.Errorf("cannot find %s: %w; give the path of a PEM file", path, withoutPath(err))
		}
		return path, nil
	})
}

// PEMFiles returns the keys of a client's tls section.
func (l Loader) PEMFiles(ca, cert, key *string) Fields {
	return Fields{"ca": l.PEMFile(ca), "cert": l.PEMFile(cert), "key": l.PEMFile(key)}
}
