package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/jedib0t/go-pretty/v6/progress"
	"github.com/jedib0t/go-pretty/v6/table"
)

func printJSON(value any) error {
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(value)
}

// columns says how rows of R look in a table.
type columns[R any] struct {
	names table.Row
	cells func(R) table.Row
}

func (c columns[R]) print(rows []R) error {
	t := table.NewWriter()
	style := table.StyleDefault
	style.Options, style.Box.PaddingLeft, style.Box.PaddingRight = table.OptionsNoBordersAndSeparators, "", "  "
	t.SetStyle(style)
	t.SuppressTrailingSpaces()
	t.AppendHeader(c.names)
	for _, row := range rows {
		cells := c.cells(row)
		for i, cell := range cells {
			cells[i] = printable(fmt.Sprint(cell))
		}
		t.AppendRow(cells)
	}
	_, err := fmt.Println(t.Render())
	return err
}

// pageRows is how many rows of a long table are aligned together.
const pageRows = 10_000

// show prints the rows that list gives, as they come: a table, or a JSON array.
func (c columns[R]) show(asJSON bool, list func(each func(R) error) error) error {
	if asJSON {
		return showJSON(list)
	}
	var page []R
	err := list(func(row R) (err error) {
		if len(page) == pageRows {
			page, err = page[:0], c.print(page)
		}
		page = append(page, row)
		return err
	})
	if err != nil && len(page) == 0 {
		return err
	}
	return errors.Join(err, c.print(page))
}

// showJSON leaves the array open if list fails, so that no script takes it for whole.
func showJSON[R any](list func(each func(R) error) error) error {
	out, before := bufio.NewWriter(os.Stdout), "[\n  "
	err := list(func(row R) error {
		text, err := json.Marshal(row)
		if err == nil {
			_, err = fmt.Fprintf(out, "%s%s", before, text)
			before = ",\n  "
		}
		return err
	})
	if err == nil && before[0] == '[' {
		fmt.Fprintln(out, "[]")
	} else if err == nil {
		fmt.Fprintln(out, "\n]")
	}
	return errors.Join(err, out.Flush())
}

// printable keeps a name that holds control characters from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

func formatSize(n int64) string { return progress.FormatBytes(n) }

func formatTime(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05.000") }

func formatPosition(file string, offset int64) string {
	if file == "" {
		return "-"
	}
	return fmt.Sprintf("%s:%d", file, offset)
}

// printableSQL is printable for text of several lines.
func printableSQL(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = printable(line)
	}
	return strings.Join(lines, "\n")
}
