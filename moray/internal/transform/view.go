package transform

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/yuin/gopher-lua/parse"

	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/transform/sandbox"
)

// vocabulary holds, in lower case, the identifiers and strings of a script, and the words in those strings.
type vocabulary map[string]bool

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
		word := strings.ToLower(token.Str)
		words[word] = true
		for _, part := range strings.FieldsFunc(word, func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
			words[part] = true
		}
	}
}

func (v vocabulary) has(name string) bool { return v[strings.ToLower(name)] }

// latest returns the newest of some former names that the script has, or "".
func (v vocabulary) latest(former []string) string {
	for _, name := range slices.Backward(former) {
		if v.has(name) {
			return name
		}
	}
	return ""
}

// view is a version of a table as the script knows it. A script that masks card must go on
// doing so after the source has renamed that column or its table. So what the script names
// only by a former name is shown to it under that name, and gets its own back afterwards.
type view struct {
	db, base string
	// names has each column's, and places each column's index by that name.
	names  []string
	places map[string]int
	// ambiguous has the columns that the script has several names of, by the older ones in lower case.
	// The newest may be meant for another table, which shows when the script asks for an older one.
	ambiguous map[string]int
	// fault is set if the script cannot be shown a column under the name that it knows.
	fault error
}

func newView(t *rowcodec.Table, words vocabulary) *view {
	v := &view{db: t.DB, base: pattern.Base(t.Name), ambiguous: map[string]int{}}
	var dbs, tables []string
	for _, name := range t.Former {
		dbs, tables = append(dbs, name.DB), append(tables, name.Table)
	}
	if name := words.latest(dbs); name != "" && !words.has(v.db) {
		v.db = name
	}
	if name := words.latest(tables); name != "" && !words.has(v.base) {
		v.base = name
	}
	for i, c := range t.Columns {
		name := c.Name
		for _, former := range slices.Backward(c.Former) {
			taken := t.Find(former) >= 0 || slices.Contains(v.names, former)
			switch {
			case !words.has(former), taken && words.has(name):
			case taken:
				v.fault = fmt.Errorf("column %s was renamed to %s, and another has taken the old name, which is the only one that the script has; "+
					"say in the script what is to become of %[2]s", former, name)
			case words.has(name):
				v.ambiguous[former] = i
			default:
				name = former
			}
		}
		v.names = append(v.names, name)
	}
	v.index()
	return v
}

// under returns a view that shows some of the ambiguous columns under these of their names.
func (v *view) under(names []string) *view {
	other := &view{db: v.db, base: v.base, names: slices.Clone(v.names)}
	for _, name := range names {
		other.names[v.ambiguous[name]] = name
	}
	other.index()
	return other
}

func (v *view) index() {
	v.places = make(map[string]int, len(v.names))
	for i, name := range v.names {
		v.places[name] = i
	}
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
