package config

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
)

// Values of ChannelTLS.Mode.
const (
	TLSDisabled = "disabled"
	// TLSPreferred uses TLS when the node offers it; on loopback, only when the
	// node demands it.
	TLSPreferred      = "preferred"
	TLSRequired       = "required"
	TLSVerifyCA       = "verify_ca"
	TLSVerifyIdentity = "verify_identity"
)

// TLSModes lists the values of ChannelTLS.Mode.
var TLSModes = []string{TLSDisabled, TLSPreferred, TLSRequired, TLSVerifyCA, TLSVerifyIdentity}

// ChannelTLS secures the link to a node. CA, Cert and Key are paths of PEM files.
type ChannelTLS struct {
	Mode string `json:"mode"`
	CA   string `json:"ca,omitempty"`
	Cert string `json:"cert,omitempty"`
	Key  string `json:"key,omitempty"`
}

// Client reads the files, and returns what to connect to a host with: nil for no TLS.
func (t ChannelTLS) Client(host string) (*tls.Config, error) {
	if t.Mode == TLSDisabled {
		return nil, nil
	}
	// As in MySQL's ssl-mode, only verify_identity checks the host's name.
	secure := &tls.Config{ServerName: host, InsecureSkipVerify: t.Mode != TLSVerifyIdentity}
	if t.CA != "" {
		pem, err := os.ReadFile(t.CA)
		if err != nil {
			return nil, err
		}
		if secure.RootCAs = x509.NewCertPool(); !secure.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", t.CA)
		}
	}
	if t.Cert != "" {
		pair, err := tls.LoadX509KeyPair(t.Cert, t.Key)
		if err != nil {
			return nil, err
		}
		secure.Certificates = []tls.Certificate{pair}
	}
	if t.Mode == TLSVerifyCA {
		secure.VerifyConnection = func(state tls.ConnectionState) error {
			chain := x509.VerifyOptions{Roots: secure.RootCAs, Intermediates: x509.NewCertPool()}
			for _, cert := range state.PeerCertificates[1:] {
				chain.Intermediates.AddCert(cert)
			}
			if _, err := state.PeerCertificates[0].Verify(chain); err != nil {
				return &tls.CertificateVerificationError{Err: err}
			}
			return nil
		}
	}
	return secure, nil
}

// halfKeyPair is the message for a certificate without its key, or the reverse.
const halfKeyPair = "only one of cert and key is set; give both or neither"

// Check refuses settings that contradict each other.
func (t ChannelTLS) Check() *Fault {
	switch err := CheckChoice(t.Mode, TLSModes); {
	case err != nil:
		return Invalid("tls.mode", "%v", err)
	case (t.Cert == "") != (t.Key == ""):
		return Invalid("tls", halfKeyPair)
	case t.CA != "" && t.Mode != TLSVerifyCA && t.Mode != TLSVerifyIdentity:
		return Invalid("tls.mode", "%s never checks the node against ca; write verify_ca or verify_identity, or remove ca", t.Mode)
	case t.CA == "" && t.Mode == TLSVerifyCA:
		return Invalid("tls.mode", "verify_ca has no authority to check against; add ca")
	case t.Cert != "" && t.Mode == TLSDisabled:
		return Invalid("tls.mode", "disabled never sends cert; choose another mode, or remove cert and key")
	}
	return nil
}

// TLS names a server's PEM files: both, or neither.
type TLS struct{ Cert, Key string }

// KeyPair decodes a server's certificate and key.
func (l Loader) KeyPair(to *TLS) Decoder {
	return Section(Fields{"cert": l.PEMFile(&to.Cert), "key": l.PEMFile(&to.Key)}).Then(func(n *Node) *Fault {
		if (to.Cert == "") != (to.Key == "") {
			return n.Fault(halfKeyPair)
		}
		return nil
	})
}
