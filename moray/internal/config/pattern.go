package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/pattern"
)

func everyTable() []pattern.Pattern { return []pattern.Pattern{{DB: "*", Table: "*"}} }

func patterns(to *[]pattern.Pattern) common.Decoder { return several(to, parsePattern) }

// several takes a list or one value, and splits each at the commas outside backquotes.
func several[T any](to *[]T, parse func(string) (T, error)) common.Decoder {
	return common.OneOrList(to, func(s string) (all []T, _ error) {
		for _, text := range splitOutsideQuotes(s, ',') {
			value, err := parse(text)
			if err != nil {
				return nil, err
			}
			all = append(all, value)
		}
		return all, nil
	})
}

func splitOutsideQuotes(s string, separator byte) (parts []string) {
	start, quoted := 0, false
	for i := range len(s) {
		if quoted = quoted != (s[i] == '`'); s[i] == separator && !quoted {
			parts, start = append(parts, strings.TrimSpace(s[start:i])), i+1
		}
	}
	return append(parts, strings.TrimSpace(s[start:]))
}

var (
	quotedName = regexp.MustCompile("^`((?:[^`]|``)+)`$")
	// What is left out would mean LIKE, a regular expression or a list to whoever typed it.
	bareName  = regexp.MustCompile("^[^`%\\\\^|()\\[\\]{}'\"“”‘’;,，.!\\s\\pZ\\pC]+$")
	wildcards = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`)
)

// unquote reads one identifier.
func unquote(s string) (name string, quoted, ok bool) {
	if m := quotedName.FindStringSubmatch(s); m != nil {
		return strings.ReplaceAll(m[1], "``", "`"), true, true
	}
	return s, false, bareName.MatchString(s)
}

func parsePattern(s string) (pattern.Pattern, error) {
	parts, names := splitOutsideQuotes(s, '.'), [2]string{"", "*"}
	for i, part := range parts {
		name, quoted, ok := unquote(part)
		if !ok || i > 1 {
			return pattern.Pattern{}, fmt.Errorf("%s is not a pattern; write DB or DB.TABLE, with * for any text and ? for one character (not %% or a regular expression), and backquotes around a name that has a dot or other punctuation", common.SafeQuote(s))
		}
		names[i] = name
		if quoted {
			names[i] = wildcards.Replace(name)
		}
	}
	return pattern.Pattern{DB: names[0], Table: names[1]}, nil
}

// parseNewName returns a database, and a table or "".
func parseNewName(s string) (names [2]string, err error) {
	for i, part := range splitOutsideQuotes(s, '.') {
		name, quoted, ok := unquote(part)
		switch {
		case i == 1 && part == "*":
		case !ok || i > 1 || !quoted && strings.ContainsAny(name, "*?"):
			return names, errors.New("this is not a name; write DB to keep each table's own, or DB.TABLE, with no wildcard, and backquotes around a name that has a dot or other punctuation")
		case len([]rune(name)) > 64:
			return names, errors.New("the name is too long for MySQL; use 64 characters at most")
		default:
			names[i] = name
		}
	}
	return names, nil
}

func parseColumn(s string) (string, error) {
	name, quoted, ok := unquote(s)
	if !ok || !quoted && strings.ContainsAny(name, "*?") {
		return "", fmt.Errorf("%s is not a column; write its name alone, with no table or wildcard, and backquotes around one that has spaces or punctuation", common.SafeQuote(s))
	}
	return name, nil
}
