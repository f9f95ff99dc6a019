package main

import (
	"fmt"
	"os"
	"strings"
)

// peakRSS is the most memory, in bytes, that a running process has had resident. It needs Linux.
func peakRSS(pid int) (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib int64
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return 0, fmt.Errorf("reading VmHWM of process %d: %w", pid, err)
	}
	return kib << 10, nil
}
