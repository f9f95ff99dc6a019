package transform

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/yuin/gopher-lua/parse"

	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/transform/sandbox"
)

// vocabulary holds the identifiers and strings of a script, and the words in those strings.
// It maps each in lower case to the script's spellings of it.
type vocabulary map[string][]string

// readVocabulary takes a script that has compiled.
func readVocabulary(text string) vocabulary {
	words := vocabulary{}
	scanner, lexer := parse.NewScanner(strings.NewReader(sandbox.Source(text)), ""), &parse.Lexer{}
	for {
		token, err := scanner.Scan(lexer)
		if err != nil || token.Type == parse.EOF {
			return words
		} else if token.Type != parse.TIdent && token.Type != parse.TString {
			continue
		}
		parts := strings.FieldsFunc(token.Str, func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) })
		for _, word := range append(parts, token.Str) {
			if lower := strings.ToLower(word); !slices.Contains(words[lower], word) {
				words[lower] = append(words[lower], word)
			}
		}
	}
}

func (v vocabulary) has(name string) bool { return v[strings.ToLower(name)] != nil }

// known returns, once each, those of a table's or a database's names that the script has, or else the first.
func (v vocabulary) known(names []string) (known []string) {
	for _, name := range names {
		if v.has(name) && !slices.Contains(known, name) {
			known = append(known, name)
		}
	}
	if known == nil {
		return names[:1]
	}
	return known
}

// view is the names under which a version of a table is shown to the script. A script that masks
// card must go on doing so after the source has renamed that column or its table. So what the script
// knows by a former name is shown to it under that name, and gets its own name back afterwards.
type view struct {
	db, base string
	// names has each column's, and places each column's index by that name.
	names  []string
	places map[string]int
}

// maxViews bounds how often the script runs for one row.
const maxViews = 64

// viewSet has a view for each choice among the names that the script's text has, with the newest names first.
// There is more than one only if the script has several names of one thing: any of them may be meant for another table.
type viewSet struct {
	list []*view
	// fault is set if the script cannot be shown the table under the names that it knows.
	fault error
}

func newViewSet(t *rowcodec.Table, words vocabulary) viewSet {
	dbs, tables := []string{t.DB}, []string{pattern.Base(t.Name)}
	for _, name := range slices.Backward(t.Former) {
		dbs, tables = append(dbs, name.DB), append(tables, name.Table)
	}
	columns, err := columnNames(t, words)
	if err != nil {
		return viewSet{fault: err}
	}
	choices := [][]string{nil}
	for _, names := range append([][]string{words.known(dbs), words.known(tables)}, columns...) {
		var longer [][]string
		for _, name := range names {
			for _, choice := range choices {
				longer = append(longer, append(slices.Clip(choice), name))
			}
		}
		choices = longer
		if len(choices) > maxViews {
			return viewSet{fault: errors.New("the script has too many of the names that the table and its columns have had; remove those that it no longer needs")}
		}
	}
	var set viewSet
	for _, choice := range choices {
		set.list = append(set.list, newView(choice[0], choice[1], choice[2:]))
		// Letter case counts for a script that walks a row and compares the names.
		if respelt := words.respell(choice[2:]); (words.has("pairs") || words.has("next")) && !slices.Equal(respelt, choice[2:]) {
			set.list = append(set.list, newView(choice[0], choice[1], respelt))
		}
	}
	return set
}

// columnNames returns for each column those of its names that the script has, newest first, or else its present name.
func columnNames(t *rowcodec.Table, words vocabulary) (all [][]string, _ error) {
	claimed := map[string]bool{}
	for _, c := range t.Columns {
		var names []string
		if words.has(c.Name) {
			names = []string{c.Name}
		}
		for _, former := range slices.Backward(c.Former) {
			switch {
			case !words.has(former):
			case t.Find(former) < 0 && !claimed[former]:
				names, claimed[former] = append(names, former), true
			case len(names) == 0:
				return nil, fmt.Errorf("column %s was renamed to %s, and another has taken the old name, which is the only one that the script has; "+
					"say in the script what is to become of %[2]s", former, c.Name)
			}
		}
		if names == nil {
			names = []string{c.Name}
		}
		all = append(all, names)
	}
	return all, nil
}

// respell puts the names that the script has in another letter case as the script spells them.
func (v vocabulary) respell(names []string) []string {
	names = slices.Clone(names)
	for i, name := range names {
		if others := slices.DeleteFunc(slices.Clone(v[strings.ToLower(name)]), func(s string) bool { return s == name }); len(others) > 0 {
			names[i] = others[0]
		}
	}
	return names
}

func newView(db, base string, names []string) *view {
	v := &view{db: db, base: base, names: names, places: make(map[string]int, len(names))}
	for i, name := range names {
		v.places[name] = i
	}
	return v
}

// find returns the index of the column that a field of a returned row stands for, or -1.
func (v *view) find(t *rowcodec.Table, field string) int {
	if i, known := v.places[field]; known {
		return i
	} else if i := slices.IndexFunc(v.names, func(name string) bool { return strings.EqualFold(name, field) }); i >= 0 {
		return i
	}
	return t.Find(field)
}
