package kafkasink

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/rowformat"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

// maxName is the length of the longest name that Kafka takes.
const maxName = 249

// spell returns a text as a topic's name. A character that Kafka does not take becomes an
// underscore or, if it is not ASCII and escape is set, _u and its number in hex.
func spell(text string, escape bool) string {
	var name []byte
	for _, r := range text {
		switch {
		case 'a' <= r && r <= 'z', 'A' <= r && r <= 'Z', '0' <= r && r <= '9', r == '.', r == '-':
			name = append(name, byte(r))
		case r >= utf8.RuneSelf && escape:
			name = fmt.Appendf(name, "_u%04x", r)
		default:
			name = append(name, '_')
		}
	}
	if len(name) > maxName {
		digest := fmt.Sprintf("-%.8x", sha256.Sum256([]byte(text)))
		name = append(name[:maxName-len(digest)], digest...)
	}
	return string(name)
}

// collisionKey is the same for two names that Kafka does not allow in one cluster.
func collisionKey(name string) string { return strings.ReplaceAll(name, ".", "_") }

// route is where a table's messages go.
type route struct {
	topic, key string
	// owner is the table, as far as the template names it.
	owner sqltext.Object
}

// topicOf returns the name of a table's topic, and halts if that is another table's.
func (t *target) topicOf(ctx context.Context, names *serial.Names, table sqltext.Object) (string, error) {
	r, known := t.routes[table]
	if !known {
		var err error
		if r, err = t.route(ctx, names, table); err != nil {
			return "", err
		}
		t.routes[table] = r
	}
	if owner := names.Claim(r.key, r.owner); owner != r.owner {
		return "", clash(table, r.topic, rowformat.Quote(owner))
	}
	return r.topic, nil
}

func clash(table sqltext.Object, topic, owner string) error {
	return serial.TargetFaultf(rowformat.Quote(table), "its topic would be %s, which clashes with that of %s; give the table another name with rename", topic, owner)
}

// route escapes a name, unless the table has a topic with underscores in its place from before names were escaped.
func (t *target) route(ctx context.Context, names *serial.Names, table sqltext.Object) (route, error) {
	text, owner := rowformat.Fill(t.cfg.Kafka.Topic, t.flow, table), rowformat.Shown(t.cfg.Kafka.Topic, table)
	routeTo := func(name string) route { return route{name, collisionKey(name), owner} }
	short, escaped := routeTo(spell(text, false)), routeTo(spell(text, true))
	if escaped.topic == t.progressTopic() {
		return route{}, clash(table, escaped.topic, "the flow's progress")
	} else if first, _ := names.Owner(short.key); first == owner {
		return short, nil
	}
	_, shortTaken := names.Owner(short.key)
	_, escapedTaken := names.Owner(escaped.key)
	if shortTaken || escapedTaken || short.topic == text && !strings.Contains(t.flow+table.DB+table.Table, ".") {
		return escaped, nil
	}
	// Several tables' names are spelled like this one's, and the flow has no record of the topic. Its messages tell.
	has, err := exists(ctx, t.admin, short.topic)
	if err != nil || !has {
		return escaped, err
	}
	other, err := t.otherWriter(ctx, short)
	switch {
	case err != nil || other == "":
		return short, err
	case short == escaped:
		return route{}, clash(table, short.topic, other)
	default:
		return escaped, nil
	}
}

// otherWriter names the table of a late message in a route's topic, unless that is the route's own, or none can be read.
func (t *target) otherWriter(ctx context.Context, r route) (string, error) {
	type event struct {
		Source struct{ Name, DB, Table string }
	}
	var last struct {
		event
		Payload *event
	}
	err := t.readTails(ctx, r.topic, func(record *kgo.Record) {
		_ = json.Unmarshal(record.Value, &last) // a tombstone or a stranger's message says nothing
	})
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return "", nil
	}
	source := last.Source
	if last.Payload != nil {
		source = last.Payload.Source
	}
	table := sqltext.Object{DB: source.DB, Table: source.Table}
	if source.Table == "" || rowformat.Shown(t.cfg.Kafka.Topic, table) == r.owner && (source.Name == t.flow || !t.cfg.Kafka.Topic.Has(config.BlankFlow)) {
		return "", err
	}
	return fmt.Sprintf("%s in flow %s", rowformat.Quote(table), source.Name), err
}
