package remote

import (
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha512"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/moray/internal/config"
)

// rounds makes each guess at a password cost something to whoever has seen the receiver's public key.
const rounds = 100_000

// secure returns the TLS settings for the sender that dials an address or, for none, for the receiver.
func secure(cfg config.Link, address string) (settings *tls.Config, err error) {
	if cfg.Password != "" {
		settings, err = fromPassword(cfg.Password, address != "")
	} else {
		host, _, _ := net.SplitHostPort(address) // the receiver has none
		cfg.TLS.Mode = common.TLSVerifyIdentity
		if settings, err = cfg.TLS.Client(host); err == nil {
			settings.ClientAuth, settings.ClientCAs = tls.RequireAndVerifyClientCert, settings.RootCAs
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%w; correct the tls settings", err)
	}
	settings.MinVersion, settings.NextProtos, settings.SessionTicketsDisabled = tls.VersionTLS13, []string{protocol}, true
	return settings, nil
}

// fromPassword derives a key for each end, so that each knows which one the other must show.
func fromPassword(password common.Secret, sends bool) (*tls.Config, error) {
	seeds, err := pbkdf2.Key(sha512.New, string(password), []byte(protocol), rounds, 2*ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	own, other := ed25519.NewKeyFromSeed(seeds[:ed25519.SeedSize]), ed25519.NewKeyFromSeed(seeds[ed25519.SeedSize:])
	if sends {
		own, other = other, own
	}
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, own.Public(), own)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: own}},
		// No authority vouches for these keys. TLS proves that the other end holds the one that is checked here.
		InsecureSkipVerify: true, ClientAuth: tls.RequireAnyClientCert,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !other.Public().(ed25519.PublicKey).Equal(state.PeerCertificates[0].PublicKey) {
				return errors.New("its certificate is not that of this password")
			}
			return nil
		},
	}, err
}

// CheckKeys reads a receiver's.
func CheckKeys(cfg config.Link) error {
	_, err := secure(cfg, "")
	return err
}
