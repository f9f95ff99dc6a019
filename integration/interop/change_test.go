//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"strings"
)

// row has each column's value as text, and NULL as "NULL".
type row map[string]string

// change is one changed row.
type change struct {
	op, table     string
	before, after row
}

func (c change) String() string { return fmt.Sprintf("%s %s %q %q", c.op, c.table, c.before, c.after) }

// parseJSON reads what the programs in clients/ print.
func parseJSON(text string) ([]change, error) {
	asRow := func(values map[string]any) row {
		r := row{}
		for column, value := range values {
			if value == nil {
				value = "NULL"
			}
			r[column] = fmt.Sprint(value)
		}
		return r
	}
	var changes []change
	for line := range strings.Lines(text) {
		var printed struct {
			Op, Table     string
			Before, After map[string]any
		}
		decoder := json.NewDecoder(strings.NewReader(line))
		decoder.UseNumber()
		if err := decoder.Decode(&printed); err != nil {
			return nil, fmt.Errorf("%w in: %s", err, line)
		}
		changes = append(changes, change{printed.Op, printed.Table, asRow(printed.Before), asRow(printed.After)})
	}
	return changes, nil
}

// parseVerbose reads the rows that mysqlbinlog --verbose spells out, as far as the last commit.
func parseVerbose(text string) ([]change, error) {
	var changes []change
	var image row
	committed := 0
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "COMMIT") {
			committed = len(changes)
		}
		line, ok := strings.CutPrefix(line, "### ")
		if !ok {
			continue
		}
		words := strings.Fields(line)
		switch words[0] {
		case "INSERT", "UPDATE", "DELETE":
			table := strings.ReplaceAll(words[len(words)-1], "`", "")
			changes = append(changes, change{strings.ToLower(words[0]), table, row{}, row{}})
		case "WHERE":
			image = changes[len(changes)-1].before
		case "SET":
			image = changes[len(changes)-1].after
		default: // @1=value, in the order of the columns
			_, value, ok := strings.Cut(strings.TrimSpace(line), "=")
			if !ok || len(image) == len(columns) {
				return nil, fmt.Errorf("not a column of the story's tables: %s", line)
			}
			image[columns[len(image)]] = strings.Trim(value, "'")
		}
	}
	return changes[:committed], nil
}
