package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	common "github.com/binweave/binweave/internal/config"
)

// Template is a name with blanks in braces. {{ and }} stand for a brace.
type Template string

// The blanks that are no column.
const (
	BlankFlow  = "@flow"
	BlankDB    = "@db"
	BlankTable = "@table"
	// BlankKey is all the columns of the key, with colons between them.
	BlankKey = "@key"
)

// Piece is plain text, or else a blank.
type Piece struct {
	Text, Blank string
}

var templatePiece = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}|[^{}]+|[{}]`)

// Pieces splits a template that Load has accepted.
func (t Template) Pieces() (pieces []Piece) {
	for _, s := range templatePiece.FindAllString(string(t), -1) {
		if s == "{{" || s == "}}" {
			pieces = append(pieces, Piece{Text: s[:1]})
		} else if len(s) > 1 && s[0] == '{' {
			pieces = append(pieces, Piece{Blank: strings.TrimSpace(s[1 : len(s)-1])})
		} else {
			pieces = append(pieces, Piece{Text: s})
		}
	}
	return pieces
}

// Has reports whether the template has a blank.
func (t Template) Has(blank string) bool { return slices.Contains(t.Pieces(), Piece{Blank: blank}) }

// Columns lists the blanks that are columns.
func (t Template) Columns() (names []string) {
	for _, p := range t.Pieces() {
		if p.Blank != "" && p.Blank[0] != '@' {
			names = append(names, p.Blank)
		}
	}
	return names
}

// template decodes one that may have some blanks, and columns if that is said.
func template(to *Template, columns bool, blanks ...string) common.Decoder {
	allowed := "{" + strings.Join(blanks, "}, {") + "}"
	if len(blanks) == 0 {
		allowed = "columns, as in {id}"
	} else if columns {
		allowed += " and columns, as in {id}"
	}
	decode := common.Scalar(to, func(s string) (Template, error) {
		for _, piece := range templatePiece.FindAllString(s, -1) {
			if piece == "{" || piece == "}" {
				return "", errors.New("a brace has no partner; close it, or write it twice for a plain one")
			}
		}
		for _, p := range Template(s).Pieces() {
			if p.Text == "" && !slices.Contains(blanks, p.Blank) && (!columns || p.Blank == "" || p.Blank[0] == '@') {
				return "", fmt.Errorf("{%.40s} cannot be filled in here; the blanks are %s", p.Blank, allowed)
			}
		}
		return Template(s), nil
	})
	return func(n *common.Node) *common.Fault {
		if n.Shape == common.MapShape {
			return n.Fault(`YAML reads the braces as its own; put quotes around the value, as in "{@table}"`)
		}
		return decode(n)
	}
}
