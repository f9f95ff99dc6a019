package conn

import (
	"errors"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// send writes one command, for which go-mysql has no suitable call.
func (s *Session) send(command []byte) error {
	s.extendDeadline()
	s.conn.ResetSequence()
	return s.conn.WritePacket(append(make([]byte, 4), command...)) // go-mysql fills in the header
}

// Use makes db the default database. It always asks the server, since db may have been dropped.
func (s *Session) Use(db string) error {
	err := s.send(append([]byte{mysql.COM_INIT_DB}, db...))
	if err == nil {
		_, err = s.conn.ReadOKPacket()
	}
	return s.explain(err)
}

// Describe returns the columns that a query will have, without running it.
func (s *Session) Describe(query string) ([]*mysql.Field, error) {
	s.extendDeadline()
	prepared, err := s.conn.Prepare(query)
	if err != nil {
		return nil, s.explain(err)
	}
	columns, err := prepared.GetColumnFields()
	return columns, s.explain(errors.Join(err, prepared.Close()))
}

// PacketSink takes a result from StreamPackets.
type PacketSink interface {
	// Reserve is asked before n more bytes of a packet are kept in memory.
	Reserve(n int) error
	Columns([]*mysql.Field)
	// Row takes a row of the text protocol, and may keep it.
	Row(packet []byte) error
}

// StreamPackets passes on a query's result in the server's own bytes, whereas Stream
// changes how numbers are written. An error of out is returned as it is, and breaks the session.
func (s *Session) StreamPackets(query string, out PacketSink) error {
	agreed := s.conn.CapabilityString()
	command := []byte{mysql.COM_QUERY}
	if strings.Contains(agreed, mysql.CapNames[mysql.CLIENT_QUERY_ATTRIBUTES]) {
		command = append(command, 0, 1) // none, in one set
	}
	if err := s.send(append(command, query...)); err != nil {
		return s.explain(err)
	}
	packet, err := s.readPacket(out)
	if err != nil {
		return err
	}
	count, _, _ := mysql.LengthEncodedInt(packet)
	if count == 0 {
		return s.explain(errors.New("it sent no result set"))
	}
	var columns []*mysql.Field
	for range count {
		if packet, err = s.readPacket(out); err != nil {
			return err
		}
		column, err := mysql.FieldData(packet).Parse()
		if err != nil {
			return s.explain(err)
		}
		columns = append(columns, column)
	}
	if !strings.Contains(agreed, mysql.CapNames[mysql.CLIENT_DEPRECATE_EOF]) {
		if _, err := s.readPacket(out); err != nil {
			return err
		}
	}
	out.Columns(columns)
	for {
		if packet, err = s.readPacket(out); err != nil || packet[0] == mysql.EOF_HEADER && len(packet) < mysql.MaxPayloadLen {
			return err
		}
		if err := out.Row(packet); err != nil {
			s.Broken = true
			return err
		}
	}
}

func (s *Session) readPacket(out PacketSink) ([]byte, error) {
	s.extendDeadline()
	packet := reservedPacket{sink: out}
	switch err := s.conn.ReadPacketTo(&packet); {
	case packet.refused != nil:
		s.Broken = true
		return nil, packet.refused
	case err != nil:
		return nil, s.explain(err)
	case len(packet.data) == 0:
		return nil, s.explain(mysql.ErrMalformPacket)
	case packet.data[0] == mysql.ERR_HEADER:
		return nil, s.explain(s.conn.HandleErrorPacket(packet.data))
	}
	return packet.data, nil
}

// reservedPacket collects a packet for as long as its sink has room.
type reservedPacket struct {
	sink PacketSink
	data []byte
	// refused is the sink's error, which go-mysql would turn into text.
	refused error
}

func (p *reservedPacket) Write(b []byte) (int, error) {
	if p.refused = p.sink.Reserve(len(b)); p.refused != nil {
		return 0, p.refused
	}
	p.data = append(p.data, b...)
	return len(b), nil
}
