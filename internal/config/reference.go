package config

import (
	"fmt"
	"slices"
)

// Reference is where a password was read from, if it was not typed.
type Reference struct {
	Env  string `json:"env,omitempty"`
	File string `json:"file,omitempty"`
}

// links returns the servers that a flow logs in to, once it shares none with a copy.
func (f *Flow) links() []*Channel {
	f.Sinks = slices.Clone(f.Sinks)
	all := []*Channel{&f.Source.MySQL}
	for i := range f.Sinks {
		all = append(all, &f.Sinks[i].MySQL)
	}
	return all
}

// Unresolved returns the flow without the passwords that it has references to.
func (f Flow) Unresolved() Flow {
	for _, c := range f.links() {
		if c.PasswordFrom != (Reference{}) {
			c.Password = ""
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
	for _, c := range f.links() {
		if c.PasswordFrom.Env != "" {
			c.Password, err = passwordFromEnv(c.PasswordFrom.Env)
		} else if c.PasswordFrom.File != "" {
			c.Password, err = loader{}.passwordFromFile(c.PasswordFrom.File)
		}
		if err != nil {
			return f, fmt.Errorf("the password for %s: %w", c.Source(), err)
		}
	}
	return f, nil
}
