package pollsource

import (
	"strings"
	"testing"
)

// parseColumns reads names, each of which may have an ID after a colon.
func parseColumns(text string) (columns []seenColumn) {
	for field := range strings.FieldsSeq(text) {
		name, id, _ := strings.Cut(field, ":")
		columns = append(columns, seenColumn{Name: name, ID: id})
	}
	return columns
}

func TestFollowRenames(t *testing.T) {
	for history, want := range map[string]string{
		"id card at > id number at":                              "number=card",
		"id card at > id number at > id pan at":                  "pan=card,number",
		"id a b > id c d":                                        "c=a d=b",
		"id a b > id c":                                          "c=a,b",
		"id card at > id card at note":                           "",
		"id card at > id note card at":                           "",
		"id card at > id at card":                                "",
		"id card at > id old at card":                            "old=card",
		"id card > id old card":                                  "old=card",
		"id card at > id card_old card at":                       "card_old=card",
		"id card cvv at > id a b at card cvv":                    "a=card b=cvv",
		"id x card at > id old at card":                          "old=x,card",
		"id:1 card:2 > id:1 old:2 card:3":                        "old=card",
		"id:1 card:2 note:3 > id:1 note:2 card:3":                "note=card card=note",
		"id:1 card:2 > id:1 copy:3":                              "copy=card",
		"id:1 card:2 > id:1 number:2 > id:1 card:2":              "card=number",
		"id:1 card:2 > id:1 number:2 > id:7 number:8":            "number=card",
		"id card at > id:1 old:2 at:3 card:4":                    "old=card",
		"id:1 a:2 card:3 > id:1 card:3 > id:1 card:3 a:4":        "",
		"id:1 card:2 > id:1 old:2 card:3 > id:1 older:2 card:3 ": "older=card,old",
	} {
		var seen []seenColumn
		for step := range strings.SplitSeq(history, ">") {
			now := parseColumns(step)
			followRenames(seen, now)
			seen = now
		}
		var got []string
		for _, c := range seen {
			if c.Former != nil {
				got = append(got, c.Name+"="+strings.Join(c.Former, ","))
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: the former names are %q, want %q", history, got, want)
		}
	}
}
