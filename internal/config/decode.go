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

// A decoder stores a node's value, or leaves the default if the node is null.
type decoder func(*node) *fault

// fields are the keys of one section.
type fields map[string]decoder

var keyLike = regexp.MustCompile(`^[\w-]{1,40}$`)

func section(known fields) decoder {
	return func(n *node) *fault {
		keys := strings.Join(slices.Sorted(maps.Keys(known)), ", ")
		if n.shape != mapShape && n.shape != nullShape {
			return n.fault("expected keys with values; write key: value, with a space after the colon (the keys here are %s)", keys)
		}
		for _, entry := range n.items {
			decode, first := known[entry.key], n.find(entry.key)
			respelt := strings.ToLower(strings.ReplaceAll(entry.key, "-", "_"))
			switch {
			case decode == nil && known[respelt] != nil:
				return entry.fault("unknown key %q; write %s", entry.key, respelt)
			case decode == nil && (entry.split || !keyLike.MatchString(entry.key)):
				return entry.fault("unknown key, not shown in case it is part of a password; put a space after each colon, and %s (the keys here are %s)", quoteAdvice, keys)
			case decode == nil:
				return entry.fault("unknown key %q; the keys here are %s", entry.key, keys)
			case first != entry:
				return entry.fault("duplicate key %q, already set on line %d; keep one", entry.key, first.line)
			}
			if f := decode(entry); f != nil {
				f.key = strings.TrimSuffix(entry.key+"."+f.key, ".")
				return f
			}
		}
		return nil
	}
}

func list[T any](to *[]T, item func(*T) decoder) decoder {
	return func(n *node) *fault {
		if n.shape != listShape && n.shape != nullShape {
			return n.fault(`expected a list; start each item with "- " on its own line, or write [a, b]`)
		}
		for _, from := range n.items {
			var value T
			if f := item(&value)(from); f != nil {
				return f
			}
			*to = append(*to, value)
		}
		return nil
	}
}

// required refuses a blank where there is no default to fall back on.
func required(decode decoder) decoder {
	return func(n *node) *fault {
		if n.blank() {
			return n.fault("the item is empty; fill it in or remove it")
		}
		return decode(n)
	}
}

func (n *node) blank() bool {
	return n.shape == nullShape || n.shape == scalarShape && strings.TrimSpace(n.text) == ""
}

var swallowedPassword = regexp.MustCompile(`(?i)\spassword\s*[:=]`)

// scalar parses a single value, less the spaces around it.
func scalar[T any](to *T, parse func(string) (T, error)) decoder {
	return func(n *node) *fault {
		switch {
		case n.blank():
			return nil
		case n.shape != scalarShape:
			return n.fault("expected a single value; check the indentation, and %s", quoteAdvice)
		case swallowedPassword.MatchString(n.text):
			return n.fault("the value runs on into a password; add the missing comma, or the space after password:")
		}
		value, err := parse(strings.TrimSpace(n.text))
		if err != nil {
			return n.fault("%v", err)
		}
		*to = value
		return nil
	}
}

func text(to *string) decoder {
	return scalar(to, func(s string) (string, error) { return s, nil })
}

func number[T int | int64 | uint32 | uint64](to *T, least, most T) decoder {
	return scalar(to, func(s string) (T, error) {
		n, err := strconv.ParseUint(s, 10, 64)
		if err != nil || n < uint64(least) || n > uint64(most) {
			return 0, fmt.Errorf("%s is not allowed; write a whole number from %d to %d, in digits only", shown(s), least, most)
		}
		return T(n), nil
	})
}

func choice(to *string, choices ...string) decoder {
	return scalar(to, func(s string) (string, error) {
		s = strings.ToLower(strings.ReplaceAll(s, "-", "_"))
		return s, checkChoice(s, choices)
	})
}

func checkChoice(s string, choices []string) error {
	if !slices.Contains(choices, s) {
		return fmt.Errorf("%s is not allowed; write one of %s", shown(s), strings.Join(choices, ", "))
	}
	return nil
}

func parseBool(s string) (bool, error) {
	switch strings.ToLower(s) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%s is not allowed; write true or false", shown(s))
}

func (l loader) absolute(path string) (string, error) {
	if err := l.mayRead(path); err != nil {
		return "", err
	} else if strings.HasPrefix(path, "~/") {
		return "", errors.New("~ is not expanded; write the full path")
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path), nil
	}
	return filepath.Join(l.dir, path), nil
}

func (l loader) path(to *string) decoder { return scalar(to, l.absolute) }

func (l loader) pemFile(to *string) decoder {
	return scalar(to, func(s string) (string, error) {
		if strings.Contains(s, "-----BEGIN") {
			return "", errors.New("this is the content of a PEM file; save it to a file and give the path")
		}
		path, err := l.absolute(s)
		if err != nil || l.client {
			return path, err
		}
		if _, err := os.Stat(path); err != nil {
			return "", fmt.Errorf("cannot find %s: %w; give the path of a PEM file", path, withoutPath(err))
		}
		return path, nil
	})
}
