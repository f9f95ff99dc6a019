package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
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

// WithPassword adds to a section the three ways of giving a password.
func (l Loader) WithPassword(to *Secret, known Fields) Fields {
	known["password"] = Verbatim(to)
	known["password_env"] = l.indirect(to, l.PasswordFromEnv)
	known["password_file"] = l.indirect(to, l.PasswordFromFile)
	return known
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

func envPassword(name string) (Secret, error) {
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

// OnePassword reports whether a section gives a password, and refuses two.
func OnePassword(n *Node) (given bool, f *Fault) {
	first := ""
	for _, entry := range n.Items {
		if !passwordKeys[entry.Key] {
			continue
		}
		if first != "" && first != entry.Key {
			return true, entry.Fault("both %s and %s are set; keep one", first, entry.Key)
		}
		first = entry.Key
	}
	return first != "", nil
}

var passwordKeys = map[string]bool{"password": true, "password_env": true, "password_file": true, "password_hash": true}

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

// PasswordFromEnv reads a password from an environment variable.
func (l Loader) PasswordFromEnv(name string) (Secret, error) {
	if l.Posted && !strings.HasPrefix(name, postedEnv) {
		return "", fmt.Errorf("a flow that is posted reads only variables whose names begin with %s; export one for the workers", postedEnv)
	}
	return envPassword(name)
}
