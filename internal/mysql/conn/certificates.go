package conn

import (
	"crypto/tls"
	"crypto/x509"
)

// Certificates returns the chain that the server has presented, or nil without TLS.
func (s *Session) Certificates() []*x509.Certificate {
	if secure, ok := s.socket.(*tls.Conn); ok {
		return secure.ConnectionState().PeerCertificates
	}
	return nil
}
