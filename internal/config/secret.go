package config

import (
	"fmt"
	"os"
	"regexp"
	"strings"
)

// Secret is a password. It prints as a mask, but its JSON form is the real
// text, so never hand what holds one to a logger that encodes JSON.
type Secret string

const mask = "********"

// String returns a mask.
func (Secret) String() string { return mask }

// GoString returns a mask.
func (Secret) GoString() string { return mask }

// withPassword adds to a section the three ways of giving a password.
func (l loader) withPassword(to *Secret, known fields) fields {
	known["password"] = verbatim(to)
	known["password_env"] = l.indirect(to, l.passwordFromEnv)
	known["password_file"] = l.indirect(to, l.passwordFromFile)
	return known
}

// verbatim keeps a secret as typed, spaces included.
func verbatim(to *Secret) decoder {
	return func(n *node) *fault {
		if n.shape != scalarShape {
			return n.fault(`YAML reads no text here; put single quotes around the value, or write "" for an empty password`)
		}
		*to = Secret(n.text)
		return nil
	}
}

func (l loader) indirect(to *Secret, read func(string) (Secret, error)) decoder {
	return required(scalar(to, func(name string) (Secret, error) {
		password, err := read(name)
		if l.client {
			return password, nil
		}
		return password, err
	}))
}

var envName = regexp.MustCompile(`^[A-Z][A-Z0-9]*(_[A-Z0-9]+)+$`)

func passwordFromEnv(name string) (Secret, error) {
	if password := os.Getenv(name); password != "" {
		return Secret(password), nil
	}
	if !envName.MatchString(name) { // it may be the password itself
		name = "named here"
	}
	return "", fmt.Errorf("the environment variable %s is unset or empty; export it for this process, and give its name without a $", name)
}

func (l loader) passwordFromFile(name string) (Secret, error) {
	path, err := l.absolute(name)
	if err != nil {
		return "", err
	}
	data, err := readSmallFile(path)
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w; name a file that holds only the password", path, err)
	}
	password, newline := strings.CutSuffix(strings.TrimPrefix(string(data), "\uFEFF"), "\n")
	if newline {
		password = strings.TrimSuffix(password, "\r")
	}
	if password == "" {
		return "", fmt.Errorf("%s is empty; write the password into it", path)
	}
	return Secret(password), nil
}

// onePassword reports whether a section gives a password, and refuses two.
func onePassword(n *node) (given bool, f *fault) {
	first := ""
	for _, entry := range n.items {
		if !passwordKeys[entry.key] {
			continue
		}
		if first != "" && first != entry.key {
			return true, entry.fault("both %s and %s are set; keep one", first, entry.key)
		}
		first = entry.key
	}
	return first != "", nil
}

var passwordKeys = map[string]bool{"password": true, "password_env": true, "password_file": true, "password_hash": true}
