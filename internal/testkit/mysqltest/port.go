package mysqltest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
)

// Ports come from below the range that kernels give to outgoing connections, so
// none is taken while its server restarts.
const firstPort, lastPort = 21000, 32000

var ports = struct {
	sync.Mutex
	next  int
	locks []*os.File // kept reachable, or the collector would close them
}{next: firstPort}

// ReservePort returns a free loopback port that no other caller, in this process
// or another, is given for as long as this process lives.
func ReservePort() (int, error) {
	ports.Lock()
	defer ports.Unlock()
	dir := filepath.Join(os.TempDir(), "binweave-ports-"+strconv.Itoa(os.Getuid()))
	for ports.next <= lastPort {
		port := ports.next
		ports.next++
		lock, err := lockFile(filepath.Join(dir, strconv.Itoa(port)), syscall.LOCK_EX|syscall.LOCK_NB)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			continue
		} else if err != nil {
			return 0, err
		}
		ports.locks = append(ports.locks, lock)
		if bindable(port) {
			return port, nil
		}
	}
	return 0, fmt.Errorf("no free port from %d to %d", firstPort, lastPort)
}

func bindable(port int) bool {
	// Not net.Listen: a child forked meanwhile would keep the port busy until it execs.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(fd)
	return syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) == nil &&
		syscall.Bind(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte(net.ParseIP(Host).To4())}) == nil
}
