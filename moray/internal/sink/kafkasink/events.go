package kafkasink

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/rowformat"
)

// events makes Debezium's messages.
type events struct {
	cfg    config.Kafka
	flow   string
	shapes rowformat.Cache[*shape]
	// row counts the rows of the transaction id.
	id  binlog.GTID
	row int
}

// shape is what the messages of one version of a table share.
type shape struct {
	// names is the part of an event's source that names the flow and the table.
	names []byte
	// The schemas are nil if they are not wanted.
	keySchema, valueSchema []byte
	object                 *rowformat.Object
}

func mustMarshal(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // a type that JSON cannot hold
	}
	return data
}

var sourceSchema = schema{Type: "struct", Name: "io.debezium.connector.mysql.Source", Field: "source", Fields: []schema{
	{Type: "string", Field: "version"}, {Type: "string", Field: "connector"}, {Type: "string", Field: "name"}, {Type: "int64", Field: "ts_ms"},
	{Type: "string", Optional: true, Field: "snapshot"}, {Type: "string", Field: "db"}, {Type: "string", Optional: true, Field: "table"},
	{Type: "int64", Field: "server_id"}, {Type: "string", Optional: true, Field: "gtid"},
	{Type: "string", Field: "file"}, {Type: "int64", Field: "pos"}, {Type: "int32", Field: "row"},
}}

func (e *events) shape(table *rowcodec.Table) (*shape, error) {
	s := &shape{object: rowformat.NewObject(table)}
	s.names = fmt.Appendf(nil, `"version":"moray","connector":"mysql","name":%s,"db":%s,"table":%s,"server_id":0,"file":"","pos":0`,
		mustMarshal(e.flow), mustMarshal(table.DB), mustMarshal(table.Name))
	s.object.Value = e.appendValue
	if !e.cfg.Schemas {
		return s, nil
	}
	name := e.flow + "." + table.String()
	key, before := schema{Type: "struct", Name: name + ".Key"}, schema{Type: "struct", Fields: []schema{}, Optional: true, Name: name + ".Value", Field: "before"}
	for i := range table.Columns {
		field := e.schemaOf(&table.Columns[i])
		// A row as it was may be known by its key alone.
		if field.Field, field.Optional = table.Columns[i].Name, !slices.Contains(table.Key, i); !field.Optional {
			key.Fields = append(key.Fields, field)
		}
		before.Fields = append(before.Fields, field)
	}
	after := before
	after.Field = "after"
	s.keySchema, s.valueSchema = mustMarshal(key), mustMarshal(schema{Type: "struct", Name: name + ".Envelope", Version: 1, Fields: []schema{
		before, after, sourceSchema, {Type: "string", Field: "op"}, {Type: "int64", Optional: true, Field: "ts_ms"},
	}})
	return s, nil
}

func withSchema(schema, payload []byte) []byte {
	if schema == nil {
		return payload
	}
	return slices.Concat([]byte(`{"schema":`), schema, []byte(`,"payload":`), payload, []byte("}"))
}

// key returns nil for no row, and for a table without a key.
func (s *shape) key(table *rowcodec.Table, row rowcodec.Row) ([]byte, error) {
	if row == nil || len(table.Key) == 0 {
		return nil, nil
	}
	payload, err := s.object.Append(nil, table.KeyOf(row))
	return withSchema(s.keySchema, payload), err
}

func (e *events) value(s *shape, t *change.Txn, op string, before, after rowcodec.Row) ([]byte, error) {
	b, err := s.object.Append([]byte(`{"before":`), before)
	if err == nil {
		b, err = s.object.Append(append(b, `,"after":`...), after)
	}
	b = fmt.Appendf(b, `,"source":{%s,"ts_ms":%d,"snapshot":"%t","gtid":"%s","row":%d},"op":%q,"ts_ms":%d}`,
		s.names, t.Time.UnixMilli(), t.Copy, t.ID, e.row, op, time.Now().UnixMilli())
	return withSchema(s.valueSchema, b), err
}

// of returns a change's messages. A new key is a delete and an insert, each with the other's key in a header.
func (e *events) of(t *change.Txn, c *change.Change) (records []*kgo.Record, _ error) {
	e.row++
	if e.id != t.ID {
		e.id, e.row = t.ID, 0
	}
	s, _ := e.shapes.Get(c.Table, e.shape)
	old, err := s.key(c.Table, c.Before)
	key, failure := s.key(c.Table, c.After)
	add := func(op string, key []byte, before, after rowcodec.Row, header string, other []byte) {
		r := &kgo.Record{Key: key}
		if other != nil {
			r.Headers = []kgo.RecordHeader{{Key: header, Value: other}}
		}
		records = append(records, r)
		if err == nil {
			r.Value, err = e.value(s, t, op, before, after)
		}
	}
	if failure != nil {
		return nil, failure
	} else if c.Op == change.Update && bytes.Equal(old, key) {
		add("u", key, c.Before, c.After, "", nil)
		return records, err
	}
	if c.Before != nil {
		add("d", old, c.Before, nil, "__debezium.newkey", key)
		if e.cfg.Tombstones && old != nil {
			records = append(records, &kgo.Record{Key: old})
		}
	}
	if c.After != nil && t.Copy {
		add("r", key, nil, c.After, "", nil)
	} else if c.After != nil {
		add("c", key, nil, c.After, "__debezium.oldkey", old)
	}
	return records, err
}

func (e *events) truncation(t *change.Txn, table sqltext.Object) *kgo.Record {
	// Neither fails without columns.
	s, _ := e.shape(&rowcodec.Table{DB: table.DB, Name: table.Table})
	value, _ := e.value(s, t, "t", nil, nil)
	return &kgo.Record{Value: value}
}
