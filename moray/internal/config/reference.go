package config

import (
	"fmt"
	"slices"

	common "github.com/binweave/binweave/internal/config"
)

// login is where a flow keeps one password.
type login struct {
	server   string
	password *common.Secret
	from     common.Reference
}

// logins returns all of a flow's, once it shares none with a copy.
func (f *Flow) logins() (all []login) {
	add := func(name string, c *common.Channel, link, sentinel *Link) {
		all = append(all, login{c.Source(), &c.Password, c.PasswordFrom}, login{name, &link.Password, link.PasswordFrom},
			login{"the sentinels of " + name, &sentinel.Password, sentinel.PasswordFrom})
	}
	f.Sinks = slices.Clone(f.Sinks)
	add("the source", &f.Source.MySQL, &f.Source.Link, &f.Source.Sentinel.Link)
	for i := range f.Sinks {
		s := &f.Sinks[i]
		add(s.target(), &s.MySQL, &s.Link, &s.Sentinel.Link)
	}
	return all
}

// Unresolved returns the flow without the passwords that it has references to.
func (f Flow) Unresolved() Flow {
	for _, l := range f.logins() {
		if l.from != (common.Reference{}) {
			*l.password = ""
		}
	}
	return f
}

// Resolve undoes Unresolved, with this process's variables and files. It
// refuses a flow, as a store may hold one, that this release cannot run.
func (f Flow) Resolve() (_ Flow, err error) {
	known := sourceTypes[f.Source.Type] != nil && len(f.Sinks) > 0
	for _, s := range f.Sinks {
		known = known && sinkTypes[s.Type] != nil
	}
	if !known {
		return f, fmt.Errorf("this binweave does not know the type of the source or of a sink of %s; upgrade it", f.Name)
	}
	for _, l := range f.logins() {
		if l.from.Env != "" {
			*l.password, err = loader{}.PasswordFromEnv(l.from.Env)
		} else if l.from.File != "" {
			*l.password, err = loader{}.PasswordFromFile(l.from.File)
		}
		if err != nil {
			return f, fmt.Errorf("the password for %s: %w", l.server, err)
		}
	}
	return f, nil
}
