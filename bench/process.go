package main

import (
	"fmt"
	"os"
	"strings"
)

const ticksPerSecond = 100

// usage is what a running process has used so far. Reading it needs Linux.
type usage struct {
	ticks   float64 // of CPU
	peakRSS float64 // MiB
	written float64 // bytes
}

func usageOf(pid int) (u usage, err error) {
	var text string
	for _, name := range []string{"stat", "status", "io"} {
		part, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
		if err != nil {
			return u, err
		}
		text += string(part)
	}
	after := func(label string) string { _, rest, _ := strings.Cut(text, label); return rest }
	const utimeField = 11 // counted from the state, which follows the name
	stat := strings.Fields(after(") "))
	var user, system float64
	_, err = fmt.Sscan(stat[utimeField]+" "+stat[utimeField+1]+" "+strings.Fields(after("VmHWM:"))[0]+" "+after("\nwrite_bytes:"), &user, &system, &u.peakRSS, &u.written)
	u.ticks, u.peakRSS = user+system, u.peakRSS/1024
	return u, err
}

// cpuOf returns the seconds that processes spend while work runs.
func cpuOf(work func() error, pids ...int) (seconds float64, err error) {
	var ticks float64
	count := func(sign float64) {
		for _, pid := range pids {
			if u, failed := usageOf(pid); failed == nil {
				ticks += sign * u.ticks
			} else if err == nil {
				err = failed
			}
		}
	}
	count(-1)
	if err == nil {
		err = work()
	}
	count(1)
	return ticks / ticksPerSecond, err
}
