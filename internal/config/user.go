package config

import (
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

// User decodes one entry of users.
func (l Loader) User(u *User) Decoder {
	u.Role = RoleReplica
	return l.WithPassword(&u.Password, Fields{
		"name":          Text(&u.Name),
		"password_hash": Required(Verbatim(&u.PasswordHash)),
		"plugin":        Choice(&u.Plugin, PluginNative, PluginCachingSHA2),
		"role":          Choice(&u.Role, RoleReplica, RoleAdmin),
		"read_data":     Scalar(&u.ReadData, ParseBool),
	}).Then(func(n *Node) *Fault {
		if f := checkUserName("name", u.Name); f != nil || n.HasPassword() {
			return f
		}
		return n.Fault("the user has no password; add password, password_env, password_file or password_hash")
	})
}

func checkUserName(key, name string) *Fault {
	switch {
	case name == "":
		return Invalid(key, "missing; give the name of the account")
	case utf8.RuneCountInString(name) > 32 || strings.ContainsFunc(name, unicode.IsControl):
		return Invalid(key, "not a MySQL user name; use at most 32 characters, and no control characters")
	}
	return nil
}
