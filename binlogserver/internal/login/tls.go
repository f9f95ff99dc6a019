package login

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/statefile"
)

// Keys are RSA, since the TLS library of early MySQL 5.7 knows no other kind.
const rsaBits = 2048

// LoadTLS reads a certificate and its key. With allowOld, a client that knows
// nothing newer may use TLS 1.0 or 1.1: the tools of early MySQL 5.7 try TLS
// by default and do not fall back to a plain connection.
func LoadTLS(certFile, keyFile string, allowOld bool) (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("TLS certificate %s with key %s: %w", certFile, keyFile, err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, SessionTicketsDisabled: true}
	if allowOld {
		old := config.Clone()
		old.MinVersion = tls.VersionTLS10
		old.CipherSuites = []uint16{
			tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA, tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA,
			tls.TLS_RSA_WITH_AES_128_CBC_SHA, tls.TLS_RSA_WITH_AES_256_CBC_SHA,
		}
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if slices.ContainsFunc(hello.SupportedVersions, func(v uint16) bool { return v >= tls.VersionTLS12 }) {
				return nil, nil
			}
			return old, nil
		}
	}
	return config, nil
}

// EnsureCertificate returns the self-signed certificate in dir and its key,
// and makes them if the certificate is not there.
func EnsureCertificate(dir string) (certFile, keyFile string, err error) {
	certFile, keyFile = filepath.Join(dir, "server-cert.pem"), filepath.Join(dir, "server-key.pem")
	if _, err = os.Stat(certFile); errors.Is(err, fs.ErrNotExist) {
		err = generate(certFile, keyFile)
	}
	if err != nil {
		return "", "", fmt.Errorf("generate a TLS certificate in %s: %w", dir, err)
	}
	return certFile, keyFile, nil
}

func generate(certFile, keyFile string) error {
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	key, err := rsa.GenerateKey(rand.Reader, rsaBits)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "binweave"},
		DNSNames:    []string{"localhost", host},
		IPAddresses: []net.IP{{127, 0, 0, 1}, net.IPv6loopback},
		NotBefore:   time.Now().AddDate(0, 0, -1),
		NotAfter:    time.Now().AddDate(10, 0, 0),
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(certFile), 0o700); err != nil {
		return err
	}
	// The certificate comes last, so that a crash leaves both or starts over.
	if err := writePEM(keyFile, "RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key), 0o600); err != nil {
		return err
	}
	return writePEM(certFile, "CERTIFICATE", cert, 0o644)
}

func writePEM(path, kind string, der []byte, mode fs.FileMode) error {
	return statefile.Replace(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), mode)
}
