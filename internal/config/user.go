package config

import (
	"cmp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Values of User.Role.
const (
	RoleReplica = "replica" // may dump and look
	RoleAdmin   = "admin"   // may also change things
)

// Values of User.Plugin.
const (
	PluginNative      = "mysql_native_password"
	PluginCachingSHA2 = "caching_sha2_password"
)

// User is an account that may log in to the server.
type User struct {
	Name         string
	Password     Secret
	PasswordHash Secret // instead of Password; as typed, unchecked
	Plugin       string // empty for the server's choice
	Role         string
	ReadData     bool // may read the nodes' tables, by a query or a flow's snapshot
}

func (l loader) user(u *User) decoder {
	return required(func(n *node) *fault {
		u.Role = RoleReplica
		hasPassword, f := onePassword(n)
		f = cmp.Or(f, section(l.withPassword(&u.Password, fields{
			"name":          text(&u.Name),
			"password_hash": required(verbatim(&u.PasswordHash)),
			"plugin":        choice(&u.Plugin, PluginNative, PluginCachingSHA2),
			"role":          choice(&u.Role, RoleReplica, RoleAdmin),
			"read_data":     scalar(&u.ReadData, parseBool),
		}))(n))
		if f = cmp.Or(f, n.locate(checkUserName("name", u.Name))); f == nil && !hasPassword {
			return n.fault("the user has no password; add password, password_env, password_file or password_hash")
		}
		return f
	})
}

func checkUserName(key, name string) *fault {
	switch {
	case name == "":
		return invalid(key, "missing; give the name of the account")
	case utf8.RuneCountInString(name) > 32 || strings.ContainsFunc(name, unicode.IsControl):
		return invalid(key, "not a MySQL user name; use at most 32 characters, and no control characters")
	}
	return nil
}
