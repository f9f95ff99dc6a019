package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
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

// WithPassword decodes a section that has the three ways of giving a password besides the keys known.
func (l Loader) WithPassword(to *Secret, known Fields) Decoder {
	known["password"] = Verbatim(to)
	known["password_env"] = l.indirect(to, l.PasswordFromEnv)
	known["password_file"] = l.indirect(to, l.PasswordFromFile)
	return Decoder(onePassword).Then(Section(known))
}

// Verbatim keeps a secret as typed, spaces included.
func Verbatim(to *Secret) Decoder {
	return func(n *Node) *Fault {
		if n.Shape != ScalarShape {
			return n.Fault(`YAML reads no text here; put single quotes around the value, or write "" for an empty password`)
		}
		*to = Secret(n.Text)
		return nil
	}
}

func (l Loader) indirect(to *Secret, read func(string) (Secret, error)) Decoder {
	return Required(Scalar(to, func(name string) (Secret, error) {
		password, err := read(name)
		if l.Client {
			return password, nil
		}
		return password, err
	}))
}

var envName = regexp.MustCompile(`^[A-Z][A-Z0-9]*(_[A-Z0-9]+)+$`)

// PasswordFromEnv reads a password from an environment variable.
func (l Loader) PasswordFromEnv(name string) (Secret, error) {
	if l.Posted && !strings.HasPrefix(name, postedEnv) {
		return "", fmt.Errorf("a flow that is posted reads only variables whose names begin with %s; export one for the workers", postedEnv)
	}
	if password := os.Getenv(name); password != "" {
		return Secret(password), nil
	}
	if !envName.MatchString(name) { // it may be the password itself
		name = "named here"
	}
	return "", fmt.Errorf("the environment variable %s is unset or empty; export it for this process, and give its name without a $", name)
}

// PasswordFromFile reads a password, less the end of its line.
func (l Loader) PasswordFromFile(name string) (Secret, error) {
	path, err := l.Absolute(name)
	if err != nil {
		return "", err
	}
	data, err := ReadSmallFile(path)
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

func onePassword(n *Node) *Fault {
	first := ""
	for _, entry := range n.Items {
		if !slices.Contains(passwordKeys, entry.Key) {
			continue
		}
		if first != "" && first != entry.Key {
			return entry.Fault("both %s and %s are set; keep one", first, entry.Key)
		}
		first = entry.Key
	}
	return nil
}

// HasPassword reports whether a section gives one, even if that is empty.
func (n *Node) HasPassword() bool { return FirstOf(n, passwordKeys) != nil }

var passwordKeys = []string{"password", "password_env", "password_file", "password_hash"}

// Reference is where a password was read from, if it was not typed.
type Reference struct {
	Env  string `json:"env,omitempty"`
	File string `json:"file,omitempty"`
}

// postedEnv begins the variables that a posted flow may name.
const postedEnv = "MORAY_"

// mayRead refuses a posted flow a file outside its folder.
func (l Loader) mayRead(path string) error {
	if l.Posted && !filepath.IsLocal(path) {
		return errors.New("a flow that is posted reads files only in the folder shared, beside the configuration file; put it there, and give its name")
	}
	return nil
}
