package wire

import (
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// Offered is the set of capabilities in the greeting. Results always end with
// an EOF packet, which every client reads and some need.
const Offered = mysql.CLIENT_LONG_PASSWORD | mysql.CLIENT_FOUND_ROWS | mysql.CLIENT_LONG_FLAG |
	mysql.CLIENT_CONNECT_WITH_DB | mysql.CLIENT_COMPRESS | mysql.CLIENT_PROTOCOL_41 |
	mysql.CLIENT_INTERACTIVE | mysql.CLIENT_SSL | mysql.CLIENT_TRANSACTIONS |
	mysql.CLIENT_SECURE_CONNECTION | mysql.CLIENT_MULTI_STATEMENTS | mysql.CLIENT_MULTI_RESULTS |
	mysql.CLIENT_PS_MULTI_RESULTS | mysql.CLIENT_PLUGIN_AUTH | mysql.CLIENT_CONNECT_ATTRS |
	mysql.CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA | mysql.CLIENT_ZSTD_COMPRESSION_ALGORITHM

// NonceSize is the length of the challenge that both password plugins use.
const NonceSize = 20

// WriteGreeting queues the server's first packet.
func (c *Conn) WriteGreeting(version string, connectionID uint32, nonce []byte, plugin string) {
	p := append(append([]byte{mysql.ClassicProtocolVersion}, version...), 0)
	p = append(append(le.AppendUint32(p, connectionID), nonce[:8]...), 0)
	p = append(le.AppendUint16(p, uint16(Offered&0xffff)), textCollation)
	p = le.AppendUint16(le.AppendUint16(p, mysql.SERVER_STATUS_AUTOCOMMIT), uint16(Offered>>16))
	p = append(append(p, NonceSize+1), make([]byte, 10)...)
	p = append(append(p, nonce[8:]...), 0)
	c.Write(append(append(p, plugin...), 0))
}

// WriteAuthSwitch asks the client to answer the nonce with another plugin.
func (c *Conn) WriteAuthSwitch(plugin string, nonce []byte) {
	p := append(append([]byte{mysql.EOF_HEADER}, plugin...), 0)
	c.Write(append(append(p, nonce...), 0))
}

// Hello is the client's answer to the greeting.
type Hello struct {
	// Capabilities are those of both sides: clients claim some that they were
	// not offered, and do not use them.
	Capabilities uint32
	User, DB     string
	Plugin       string
	AuthReply    []byte
	Attributes   map[string]string
}

const (
	helloFixedSize = 32
	// Attributes beyond these are dropped. Clients send about ten short ones.
	maxAttributes    = 64
	maxAttributeSize = 256
)

// AsksForTLS reports whether the answer to the greeting is a request for TLS.
func AsksForTLS(payload []byte) bool {
	return len(payload) >= helloFixedSize && le.Uint32(payload)&mysql.CLIENT_SSL != 0
}

// ParseHello reads a handshake response of protocol 4.1.
func ParseHello(payload []byte) (Hello, error) {
	in := binlog.Fields{Rest: payload}
	h := Hello{Capabilities: uint32(in.Fixed(4)) & Offered}
	has := func(capability uint32) bool { return h.Capabilities&capability != 0 && len(in.Rest) > 0 }
	in.Bytes(helloFixedSize - 4)
	h.User = in.Terminated()
	if has(mysql.CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA) {
		h.AuthReply = in.Counted()
	} else {
		h.AuthReply = in.Bytes(in.Fixed(1))
	}
	if has(mysql.CLIENT_CONNECT_WITH_DB) {
		h.DB = in.Terminated()
	}
	if has(mysql.CLIENT_PLUGIN_AUTH) {
		h.Plugin = in.Terminated()
	}
	if has(mysql.CLIENT_CONNECT_ATTRS) {
		h.Attributes = map[string]string{}
		for pairs := (binlog.Fields{Rest: in.Counted()}); len(pairs.Rest) > 0; {
			name, value := pairs.Counted(), pairs.Counted()
			if len(h.Attributes) < maxAttributes && len(name)+len(value) <= maxAttributeSize {
				h.Attributes[string(name)] = string(value)
			}
		}
	}
	if in.Short || h.Capabilities&mysql.CLIENT_PROTOCOL_41 == 0 {
		return Hello{}, mysql.NewDefaultError(mysql.ER_HANDSHAKE_ERROR)
	}
	return h, nil
}
