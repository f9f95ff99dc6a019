package config

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// Loopback is the host of an address that names none.
const Loopback = "127.0.0.1"

var hostName = regexp.MustCompile(`^\w[\w.-]*$`)

func isHostName(s string) bool { return len(s) <= 253 && hostName.MatchString(s) }

// IsHost reports a name or an IP address without a port.
func IsHost(s string) bool {
	_, err := netip.ParseAddr(s)
	return err == nil || isHostName(s)
}

// IsLoopback reports a host that names this machine to itself alone.
func IsLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// splitAddress reads host:port, where the host may be empty.
func splitAddress(s string) (host string, port int, ok bool) {
	host, digits, err := net.SplitHostPort(s)
	n, portErr := strconv.ParseUint(digits, 10, 16)
	return host, int(n), err == nil && portErr == nil && (host == "" || IsHost(host))
}

// JoinAddress returns host:port.
func JoinAddress(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

// ListenAddress decodes what ParseListenAddress reads.
func ListenAddress(to *string) Decoder { return Scalar(to, ParseListenAddress) }

// ParseListenAddress opens nothing to the network unless the text names a host.
func ParseListenAddress(s string) (string, error) {
	address := s
	if !strings.Contains(s, ":") {
		address = ":" + s
	}
	host, port, ok := splitAddress(address)
	if !ok {
		return "", fmt.Errorf("%s is not an address; write host:port, or just a port for loopback, with a port up to 65535", SafeQuote(s))
	}
	return JoinAddress(cmp.Or(host, Loopback), port), nil
}

// ParseDialAddress reads a host:port that can be connected to.
func ParseDialAddress(s string) (string, error) {
	host, port, ok := splitAddress(s)
	if !ok || host == "" || port == 0 || net.ParseIP(host).IsUnspecified() {
		return "", fmt.Errorf("%s is not an address to connect to; write host:port, as in db2:3306", SafeQuote(s))
	}
	return JoinAddress(host, port), nil
}
