package config

import (
	"fmt"
	"strings"
)

// Endpoint is a server that speaks the MySQL protocol, with an account on it.
type Endpoint struct {
	// Name is that of the channel or flow that connects, and may be empty.
	Name     string
	Host     string
	Port     int
	User     string
	Password Secret
	TLS      ChannelTLS
	// Unpromoted is set while Host is a standby that is not known to be promoted. No session may open there.
	Unpromoted bool
}

// Address returns host:port, spelt the same for every way of writing it.
func (e Endpoint) Address() string {
	host := strings.ToLower(e.Host)
	if host == "localhost" {
		host = Loopback
	}
	return JoinAddress(host, e.Port)
}

// Login is the same for endpoints that can share a connection. It holds the password, so it is never shown.
func (e Endpoint) Login() string {
	return fmt.Sprintf("%s %q %q %+v", e.Address(), e.User, string(e.Password), e.TLS)
}
