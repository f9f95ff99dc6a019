// Package password hashes and verifies passwords as MySQL's two password
// plugins do.
//
//   - Parse takes what mysql.user.authentication_string holds, so an account
//     can be copied from a MySQL server without its password.
//   - No error repeats a password or a hash.
package password

import (
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/auth"
)

// The password plugins.
const (
	Native      = mysql.AUTH_NATIVE_PASSWORD
	CachingSHA2 = mysql.AUTH_CACHING_SHA2_PASSWORD
)

// MaxLength is the longest password that CachingSHA2 hashes, as in MySQL. The
// cost of hashing grows with the square of the length.
const MaxLength = 256

var (
	nativeForm = regexp.MustCompile(`^\*[0-9A-Fa-f]{40}$`)
	sha2Form   = regexp.MustCompile(`^\$A\$[0-9A-F]{3}\$[\x01-\x23\x25-\x7f]{20}[./0-9A-Za-z]{43}$`)
)

// Hash is a hashed password.
type Hash struct {
	plugin string
	stored []byte
}

// CheckPlugin refuses a name that is neither Native nor CachingSHA2.
func CheckPlugin(plugin string) error {
	if plugin != Native && plugin != CachingSHA2 {
		return fmt.Errorf("unknown password plugin %q; use %s or %s", plugin, CachingSHA2, Native)
	}
	return nil
}

// New hashes a password for a plugin.
func New(plugin, password string) (Hash, error) {
	if err := CheckPlugin(plugin); err != nil {
		return Hash{}, err
	}
	if password == "" || len(password) > MaxLength {
		return Hash{}, fmt.Errorf("a password to hash must have 1 to %d bytes", MaxLength)
	}
	if plugin == Native {
		return Hash{plugin, mysql.NativePasswordHash([]byte(password))}, nil
	}
	return Hash{plugin, []byte(auth.NewHashPassword(password, plugin))}, nil
}

// Parse reads a Native hash (* and 40 hexadecimal digits) or a CachingSHA2 one
// ($A$005$…). Either may be in hexadecimal, with or without 0x, since the salt
// of the second holds control characters.
func Parse(text string) (Hash, error) {
	text = strings.TrimSpace(text)
	if decoded, err := hex.DecodeString(strings.TrimPrefix(text, "0x")); err == nil {
		text = string(decoded)
	}
	switch {
	case nativeForm.MatchString(text):
		stored, err := mysql.DecodePasswordHex(text)
		return Hash{Native, stored}, err
	case sha2Form.MatchString(text):
		return Hash{CachingSHA2, []byte(text)}, nil
	}
	return Hash{}, errors.New("not a password hash of " + CachingSHA2 + " or " + Native +
		"; on MySQL, SELECT HEX(authentication_string) FROM mysql.user prints one")
}

// Plugin names the plugin that made the hash.
func (h Hash) Plugin() string { return h.plugin }

// Text returns a printable form that Parse and MySQL's IDENTIFIED WITH … AS take.
func (h Hash) Text() string {
	if h.plugin == Native {
		return mysql.EncodePasswordHex(h.stored)
	}
	return fmt.Sprintf("0x%X", h.stored)
}

// Verify reports whether password is the one that was hashed.
func (h Hash) Verify(password string) bool {
	if h.plugin == Native {
		return subtle.ConstantTimeCompare(mysql.NativePasswordHash([]byte(password)), h.stored) == 1
	}
	if len(password) > MaxLength {
		return false
	}
	ok, err := auth.CheckHashingPassword(h.stored, password, CachingSHA2)
	return ok && err == nil
}

// VerifyNativeReply reports whether a client of the Native plugin, given nonce,
// has proved that it knows the password.
func (h Hash) VerifyNativeReply(nonce, reply []byte) bool {
	return h.plugin == Native && len(reply) == len(h.stored) && mysql.CompareNativePassword(reply, h.stored, nonce)
}
