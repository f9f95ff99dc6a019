package health

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
)

// renewalTime is how long before its end a certificate raises the alarm.
const renewalTime = 30 * 24 * time.Hour

// Certificate is a PEM file that the server uses, or the chain that a node has presented.
type Certificate struct {
	// Name is the alarm's subject, such as the configuration's key.
	Name string
	// One of Path and Chain is set.
	Path  string
	Chain []*x509.Certificate
	// Authorities marks a bundle of them. Bundles keep expired ones, so only the last to expire counts.
	Authorities bool
	// ReadOnce marks a file that the server reads when it starts, so that a new one takes a restart.
	ReadOnce bool
}

func (c Certificate) fault(first *x509.Certificate, now time.Time) error {
	if first.NotAfter.Sub(now) > renewalTime {
		return nil
	}
	verb, where, remedy := "expires", "in "+c.Path, "replace the file"
	if first.NotAfter.Before(now) {
		verb = "has expired"
	}
	if c.Path == "" {
		where, remedy = "of the node", "renew it there, or the channel cannot connect again"
	} else if c.ReadOnce {
		remedy += ", and restart binweave"
	}
	return fmt.Errorf("the certificate %q %s %s at %s; %s", first.Subject, where, verb, first.NotAfter.UTC().Format(time.RFC3339), remedy)
}

// certificateFiles remembers what each file held, by name and path, so that it is parsed only when it changes.
type certificateFiles map[[2]string]certificateFile

type certificateFile struct {
	info  os.FileInfo
	chain []*x509.Certificate
}

// firstToExpire returns the certificate with whose end c stops working.
func (files *certificateFiles) firstToExpire(c Certificate) (_ *x509.Certificate, err error) {
	chain := c.Chain
	if c.Path != "" {
		if chain, err = files.read(c); err != nil {
			return nil, fmt.Errorf("cannot tell when %s expires: %w; put the certificate there", c.Path, err)
		}
	}
	byEnd := func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }
	if c.Authorities {
		return slices.MaxFunc(chain, byEnd), nil
	}
	return slices.MinFunc(chain, byEnd), nil
}

func (files *certificateFiles) read(c Certificate) ([]*x509.Certificate, error) {
	key := [2]string{c.Name, c.Path}
	known, isKnown := (*files)[key]
	if isKnown && c.ReadOnce {
		return known.chain, nil
	}
	info, err := os.Stat(c.Path)
	if err != nil {
		return nil, err
	}
	if isKnown && os.SameFile(info, known.info) && info.ModTime().Equal(known.info.ModTime()) && info.Size() == known.info.Size() {
		return known.chain, nil
	}
	text, err := os.ReadFile(c.Path)
	if err != nil {
		return nil, err
	}
	var chain []*x509.Certificate
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil { // the file may hold the key too
			chain = append(chain, certificate)
		}
	}
	if len(chain) == 0 {
		return nil, errors.New("it holds no PEM certificate")
	}
	if *files == nil {
		*files = certificateFiles{}
	}
	(*files)[key] = certificateFile{info, chain}
	return chain, nil
}
