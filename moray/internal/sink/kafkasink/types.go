package kafkasink

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/rowformat"
)

// schema is Kafka Connect's, as its JsonConverter writes one.
type schema struct {
	Type       string            `json:"type"`
	Fields     []schema          `json:"fields,omitzero"`
	Items      *schema           `json:"items,omitempty"`
	Keys       *schema           `json:"keys,omitempty"`
	Values     *schema           `json:"values,omitempty"`
	Doc        string            `json:"doc,omitempty"`
	Optional   bool              `json:"optional"`
	Name       string            `json:"name,omitempty"`
	Version    int               `json:"version,omitempty"`
	Parameters map[string]string `json:"parameters,omitempty"`
	Field      string            `json:"field,omitempty"`
}

func named(kind, name string, parameters map[string]string) schema {
	return schema{Type: kind, Name: "io.debezium." + name, Version: 1, Parameters: parameters}
}

// isDecimal includes BIGINT UNSIGNED, which Debezium can only carry whole as one.
func isDecimal(c *rowcodec.Column) bool {
	return c.Type == rowcodec.Decimal || c.Type == rowcodec.BigInt && c.Unsigned
}

// fixedSchemas has those that depend on nothing but a column's type.
var fixedSchemas = map[rowcodec.Type]schema{
	rowcodec.MediumInt: {Type: "int32"},
	rowcodec.BigInt:    {Type: "int64"},
	rowcodec.Float:     {Type: "float"},
	rowcodec.Double:    {Type: "double"},
	rowcodec.Year:      named("int32", "time.Year", nil),
	rowcodec.Date:      named("int32", "time.Date", nil),
	rowcodec.Time:      named("int64", "time.MicroTime", nil),
	rowcodec.Timestamp: named("string", "time.ZonedTimestamp", nil),
	rowcodec.JSON:      named("string", "data.Json", nil),
	rowcodec.Vector:    {Type: "array", Name: "io.debezium.data.FloatVector", Version: 1, Items: &schema{Type: "float"}},
	rowcodec.Geometry: {Type: "struct", Name: "io.debezium.data.geometry.Geometry", Version: 2, Doc: "Geometry", Fields: []schema{
		{Type: "bytes", Field: "wkb"}, {Type: "int32", Optional: true, Field: "srid"},
		{Type: "map", Keys: &schema{Type: "string"}, Values: &schema{Type: "string"}, Optional: true, Field: "extensions"},
	}},
}

// schemaOf follows the connector's defaults, but for bigint.unsigned.handling.mode, which is precise.
func (e *events) schemaOf(c *rowcodec.Column) schema {
	members := map[string]string{"allowed": strings.Join(c.Members, ",")}
	switch t := c.Type; {
	case isDecimal(c) && e.cfg.Decimals == config.DecimalsPrecise:
		const bigIntDigits = 20
		parameters := map[string]string{"scale": strconv.Itoa(c.Scale), "connect.decimal.precision": strconv.Itoa(cmp.Or(c.Size, bigIntDigits))}
		return schema{Type: "bytes", Name: "org.apache.kafka.connect.data.Decimal", Version: 1, Parameters: parameters}
	case isDecimal(c):
		return schema{Type: e.cfg.Decimals}
	case fixedSchemas[t].Type != "":
		return fixedSchemas[t]
	case t == rowcodec.TinyInt && !c.Unsigned:
		return schema{Type: "int8"}
	case t == rowcodec.TinyInt, t == rowcodec.SmallInt && !c.Unsigned:
		return schema{Type: "int16"}
	case t == rowcodec.SmallInt, t == rowcodec.Int && !c.Unsigned:
		return schema{Type: "int32"}
	case t == rowcodec.Int:
		return schema{Type: "int64"}
	case t == rowcodec.Bit && c.Size == 1:
		return schema{Type: "boolean"}
	case t == rowcodec.Bit:
		return named("bytes", "data.Bits", map[string]string{"length": strconv.Itoa(c.Size)})
	case t == rowcodec.DateTime && c.Scale <= 3:
		return named("int64", "time.Timestamp", nil)
	case t == rowcodec.DateTime:
		return named("int64", "time.MicroTimestamp", nil)
	case t == rowcodec.Enum:
		return named("string", "data.Enum", members)
	case t == rowcodec.Set:
		return named("string", "data.EnumSet", members)
	case c.Charset == rowcodec.Binary:
		return schema{Type: "bytes"}
	}
	return schema{Type: "string"}
}

// appendValue writes a value as schemaOf has announced it.
func (e *events) appendValue(dst []byte, c *rowcodec.Column, text []byte) ([]byte, error) {
	switch t := c.Type; {
	case rowformat.IsZeroDate(c, text):
		return append(dst, "null"...), nil
	case isDecimal(c) && e.cfg.Decimals == config.DecimalsPrecise:
		return appendDecimal(dst, string(text), c.Scale)
	case isDecimal(c) && e.cfg.Decimals == config.DecimalsString:
	case isDecimal(c), t == rowcodec.Float, t == rowcodec.Double:
		n, err := strconv.ParseFloat(string(text), 64)
		if err != nil || math.IsNaN(n) || math.IsInf(n, 0) {
			return dst, fmt.Errorf("%.40q is no number that JSON can hold", text)
		}
		return strconv.AppendFloat(dst, n, 'g', -1, 64), nil
	case t <= rowcodec.MediumInt, t == rowcodec.Year:
		n, err := strconv.ParseInt(string(text), 10, 64)
		return strconv.AppendInt(dst, n, 10), err
	case t == rowcodec.Bit:
		n, err := strconv.ParseUint(string(text), 10, 64)
		if c.Size == 1 {
			return strconv.AppendBool(dst, n != 0), err
		}
		return rowformat.AppendBytes(dst, binary.LittleEndian.AppendUint64(nil, n)[:(c.Size+7)/8]), err
	case t == rowcodec.Date, t == rowcodec.Time, t == rowcodec.DateTime, t == rowcodec.Timestamp:
		return appendTime(dst, c, string(text))
	case t == rowcodec.Geometry && len(text) >= 4:
		dst = rowformat.AppendBytes(append(dst, `{"extensions":null,"wkb":`...), text[4:])
		if srid := binary.LittleEndian.Uint32(text); srid != 0 {
			return fmt.Appendf(dst, `,"srid":%d}`, srid), nil
		}
		return append(dst, `,"srid":null}`...), nil
	case t == rowcodec.Vector:
		numbers := make([]float32, len(text)/4)
		_, _ = binary.Decode(text, binary.LittleEndian, numbers) // the sizes agree
		array, err := json.Marshal(numbers)
		return append(dst, array...), err
	case t == rowcodec.JSON:
		if compact := new(bytes.Buffer); json.Compact(compact, text) == nil {
			text = compact.Bytes()
		}
	case rowformat.IsBinary(c):
		return rowformat.AppendBytes(dst, text), nil
	}
	return rowformat.AppendString(dst, text)
}

// appendDecimal writes the number without its point, in two's complement, as Java's BigInteger does.
func appendDecimal(dst []byte, text string, scale int) ([]byte, error) {
	whole, fraction, _ := strings.Cut(text, ".")
	fraction = strings.TrimRight(fraction, "0")
	n, ok := new(big.Int).SetString(whole+fraction+strings.Repeat("0", max(scale-len(fraction), 0)), 10)
	if !ok || len(fraction) > scale {
		return dst, fmt.Errorf("%.80q is no number with %d digits after the point; set decimals: string", text, scale)
	}
	negative := n.Sign() < 0
	if negative {
		n.Not(n)
	}
	b := n.FillBytes(make([]byte, n.BitLen()/8+1))
	for i := 0; negative && i < len(b); i++ {
		b[i] = ^b[i]
	}
	return rowformat.AppendBytes(dst, b), nil
}

func appendTime(dst []byte, c *rowcodec.Column, text string) ([]byte, error) {
	if c.Type == rowcodec.Time {
		d, err := time.ParseDuration(strings.Replace(strings.Replace(text, ":", "h", 1), ":", "m", 1) + "s")
		return strconv.AppendInt(dst, d.Microseconds(), 10), err
	}
	layout := time.DateTime
	if len(text) == len(time.DateOnly) {
		layout = time.DateOnly
	}
	at, err := time.Parse(layout, text)
	switch {
	case err != nil:
		return dst, fmt.Errorf("%.40q is no day of the calendar", text)
	case c.Type == rowcodec.Date:
		return strconv.AppendInt(dst, at.Unix()/(24*60*60), 10), nil
	case c.Type == rowcodec.Timestamp:
		return rowformat.AppendString(dst, []byte(strings.Replace(text, " ", "T", 1)+"Z"))
	case c.Scale <= 3:
		return strconv.AppendInt(dst, at.UnixMilli(), 10), nil
	}
	return strconv.AppendInt(dst, at.UnixMicro(), 10), nil
}
