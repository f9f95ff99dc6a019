package config

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

type shape uint8

// The shapes of a Node.
const (
	NullShape shape = iota
	ScalarShape
	ListShape
	MapShape
)

// Node is a YAML value with aliases resolved. A scalar stays the text that was
// typed: the library's own decoding would turn the password 007 into 7.
type Node struct {
	Shape shape
	Line  int
	Text  string
	Items []*Node // of a list or a map
	Key   string  // in a map
	// split marks a key that may be the tail of an unquoted value, as the cd of
	// {password: ab,cd} is.
	split bool
}

// Find returns the entry of a map, or nil.
func (n *Node) Find(key string) *Node {
	if n.Shape == MapShape {
		for _, item := range n.Items {
			if item.Key == key {
				return item
			}
		}
	}
	return nil
}

const quoteAdvice = "put single quotes around a value that has punctuation"

// ParseDocument reads one YAML document, in UTF-8 or with a byte order mark.
func ParseDocument(data []byte) (*Node, *Fault) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, &Fault{Line: 1, Message: NotUTF8}
	}
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	if f := checkLines(data); f != nil {
		return nil, f
	}
	tokens := lexer.Tokenize(string(data))
	if f := checkDepth(tokens); f != nil {
		return nil, f
	}
	file, err := parser.Parse(rejoinPorts(tokens), 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return nil, syntaxFault(err)
	}
	var root *Node
	for _, doc := range file.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		n, f := anchors{}.convert(doc.Body)
		if f != nil {
			return nil, f
		}
		if root != nil {
			return nil, n.Fault("a second YAML document starts here; remove the --- above it")
		}
		root = n
	}
	if root == nil || root.Shape == NullShape {
		return nil, &Fault{Line: 1, Message: "the file has no settings; add users and channels, or write {} for the defaults"}
	}
	return root, nil
}

// NotUTF8 is the message for a file in another encoding.
const NotUTF8 = "the text is not UTF-8; save the file as UTF-8"

var (
	tabIndent    = regexp.MustCompile(`^ *\t\s*[^\s#]`)
	noBreakSpace = regexp.MustCompile(`^[ \w-]*:?\x{A0}`) // as pasted from a web page
)

func checkLines(data []byte) *Fault {
	isJSON := bytes.HasPrefix(bytes.TrimSpace(data), []byte("{"))
	n := 0
	for line := range bytes.Lines(data) {
		n++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return &Fault{Line: n, Message: NotUTF8}
		}
		if !isJSON && tabIndent.Match(line) {
			return &Fault{Line: n, Message: "the line is indented with a tab, which YAML forbids; indent with spaces"}
		}
		if noBreakSpace.Match(line) {
			return &Fault{Line: n, Message: "the line has a no-break space (U+00A0); retype it as a plain space"}
		}
	}
	return nil
}

// checkDepth spares the parser input on which its memory grows quadratically.
func checkDepth(tokens token.Tokens) *Fault {
	depth := 0
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			depth++
		case token.SequenceEndType, token.MappingEndType:
			depth = max(depth-1, 0)
		}
		opensBlock := t.Type == token.SequenceEntryType || t.Type == token.MappingKeyType
		if depth > 32 || opensBlock && t.Position.Column > 200 {
			return &Fault{Line: t.Position.Line, Message: "values are nested too deeply; check the brackets and the indentation"}
		}
	}
	return nil
}

// rejoinPorts fixes {key: [host:port]}, where the library takes the colon for a key's although no space follows it.
func rejoinPorts(tokens token.Tokens) (fixed token.Tokens) {
	for i := 0; i < len(tokens); i++ {
		t := tokens[i]
		if i > 0 && i+3 < len(tokens) && t.Type == token.StringType && tokens[i+1].Type == token.MappingValueType && inList(fixed) {
			if port := tokens[i+2]; strings.IndexAny(port.Origin, "0123456789") == 0 {
				t, i = token.String(t.Value+":"+port.Value, t.Origin+":"+port.Origin, t.Position), i+2
			}
		}
		fixed.Add(t)
	}
	return fixed
}

// inList reports whether the next token begins an item in square brackets, after none but single values.
func inList(before token.Tokens) bool {
	for i := len(before) - 1; i >= max(len(before)-2*maxKeys, 0); i -= 2 {
		if before[i].Type != token.CollectEntryType {
			return before[i].Type == token.SequenceStartType
		}
	}
	return false
}

// fixedWording matches those of the library's messages that quote no input.
var fixedWording = regexp.MustCompile(`^([a-z -]|'[][{},:]')+$`)

func syntaxFault(err error) *Fault {
	f, detail := &Fault{Line: 1}, ""
	if e, ok := errors.AsType[yaml.Error](err); ok {
		if t := e.GetToken(); t != nil {
			f.Line = t.Position.Line
		}
		if fixedWording.MatchString(e.GetMessage()) {
			detail = " (" + e.GetMessage() + ")"
		}
	}
	f.Message = fmt.Sprintf("not valid YAML%s; check the indentation, the brackets and the space after each colon, and %s", detail, quoteAdvice)
	return f
}

// anchors holds the &names seen so far.
type anchors map[string]*Node

func (a anchors) convert(from ast.Node) (*Node, *Fault) {
	n := &Node{Shape: ScalarShape, Line: from.GetToken().Position.Line, Text: from.GetToken().Value}
	switch from := from.(type) {
	case *ast.NullNode:
		n.Shape = NullShape
	case *ast.LiteralNode:
		if n.Text = from.Value.Value; n.Text == "" {
			n.Shape = NullShape // so that the password | is not taken for an empty one
		}
	case *ast.StringNode:
		// The library drops such a tab, which would change a password.
		if from.Token.Type == token.StringType && strings.Contains(strings.TrimSpace(from.Token.Origin), "\t") {
			return nil, n.Fault("an unquoted value has a tab in it; remove the tab, or put single quotes around the value")
		}
	case *ast.MappingKeyNode:
		return a.convert(from.Value)
	case *ast.TagNode:
		if n.Text != "!!str" {
			return nil, n.Fault("YAML takes a value that starts with ! for a tag; %s", quoteAdvice)
		}
		return a.convert(from.Value)
	case *ast.AnchorNode:
		if name := from.Name.GetToken(); name.Indicator == token.QuotedScalarIndicator || !keyLike.MatchString(name.Value) {
			return nil, n.Fault("YAML takes a value that starts with & for an anchor; %s", quoteAdvice)
		}
		n, f := a.convert(from.Value)
		a[from.Name.GetToken().Value] = n
		return n, f
	case *ast.AliasNode:
		target := a[from.Value.GetToken().Value]
		if target == nil {
			return nil, n.Fault("YAML takes a value that starts with * for an alias, and no anchor above has this name; %s", quoteAdvice)
		}
		alias := *target
		alias.Line = n.Line
		return &alias, nil
	case *ast.SequenceNode:
		n.Shape = ListShape
		for _, value := range from.Values {
			item, f := a.convert(value)
			if f != nil {
				return nil, f
			}
			n.Items = append(n.Items, item)
		}
	case *ast.MappingNode:
		return n, a.fillMap(n, from)
	}
	return n, nil
}

// maxKeys is more than any section has. It bounds what << can copy.
const maxKeys = 64

func (a anchors) fillMap(n *Node, from *ast.MappingNode) *Fault {
	n.Shape = MapShape
	var inherited []*Node
	for i, pair := range from.Values {
		key, f := a.convert(pair.Key)
		if f != nil {
			return f
		}
		value, f := a.convert(pair.Value)
		if f != nil {
			return f
		}
		if pair.Key.IsMergeKey() {
			if value.Shape != MapShape {
				return key.Fault("<< takes one section; write it as <<: *name")
			}
			inherited = append(inherited, value.Items...)
		} else {
			entry := *value
			entry.Key, entry.Line = key.Text, key.Line
			entry.split = from.IsFlowStyle && i > 0 && (value.Shape == NullShape || touches(from.Values[i-1].Value, pair.Key))
			n.Items = append(n.Items, &entry)
		}
		if len(n.Items)+len(inherited) > maxKeys {
			return key.Fault("the section has more than %d keys; check that this is a binweave configuration", maxKeys)
		}
	}
	for _, entry := range inherited {
		if n.Find(entry.Key) == nil {
			n.Items = append(n.Items, entry)
		}
	}
	return nil
}

// touches reports whether only a comma parts an unquoted value from the next key.
func touches(value, key ast.Node) bool {
	v, k := value.GetToken(), key.GetToken()
	return v.Indicator != token.QuotedScalarIndicator && v.Position.Line == k.Position.Line &&
		k.Position.Column <= v.Position.Column+utf8.RuneCountInString(v.Value)+1
}
