package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Sizes in bytes.
const (
	KiB = 1 << 10
	MiB = 1 << 20
	GiB = 1 << 30
	TiB = 1 << 40
)

// A single letter is binary, as it is in my.cnf.
var sizeUnits = map[string]float64{
	"b": 1, "kib": KiB, "mib": MiB, "gib": GiB, "tib": TiB,
	"k": KiB, "m": MiB, "g": GiB, "t": TiB,
	"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
}

var sizeForm = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*([a-z]*)$`)

func size(to *int64, least, most int64) Decoder {
	return Scalar(to, func(s string) (int64, error) { return parseSize(s, least, most) })
}

// ParseBinlogSize reads a value for max_binlog_size.
func ParseBinlogSize(s string) (int64, error) { return parseSize(s, 4*KiB, GiB) }

func parseSize(s string, least, most int64) (int64, error) {
	m := sizeForm.FindStringSubmatch(strings.ToLower(s))
	if m != nil && m[2] == "" {
		return 0, fmt.Errorf("%s has no unit; add B, KiB, MiB or GiB, as in 512MiB", SafeQuote(s))
	}
	if m == nil || sizeUnits[m[2]] == 0 {
		return 0, fmt.Errorf("%s is not a size; write a number and B, KiB, MiB or GiB, as in 512MiB", SafeQuote(s))
	}
	n, err := strconv.ParseFloat(m[1], 64)
	n *= sizeUnits[m[2]]
	if err != nil || n < float64(least) || n > float64(most) {
		return 0, fmt.Errorf("%s is out of range; write a size from %s to %s", SafeQuote(s), formatSize(least), formatSize(most))
	}
	return int64(n), nil
}

// formatSize prints a whole number of KiB in the largest unit that divides it.
func formatSize(n int64) string {
	if n == 0 {
		return "0B"
	}
	unit := 0
	for n /= KiB; n%KiB == 0 && unit < 3; n /= KiB {
		unit++
	}
	return fmt.Sprintf("%d%ciB", n, "KMGT"[unit])
}

var (
	spacedUnit  = regexp.MustCompile(`\s*([a-zµ]+)\s*`)
	speltUnits  = strings.NewReplacer("days", "d", "day", "d", "hours", "h", "hour", "h", "minutes", "m", "minute", "m", "min", "m")
	leadingDays = regexp.MustCompile(`^(\d{1,5}(?:\.\d+)?)d`)
)

// ParseDuration also takes days, and units that are spelt out.
func ParseDuration(s string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(s, 64); err == nil {
		return 0, fmt.Errorf("%s has no unit; add ms, s, m, h or d, as in 10s", SafeQuote(s))
	}
	text := speltUnits.Replace(spacedUnit.ReplaceAllString(strings.ToLower(s), "$1"))
	if m := leadingDays.FindStringSubmatch(text); m != nil {
		days, _ := strconv.ParseFloat(m[1], 64) // the pattern has checked it
		text = fmt.Sprintf("%fh%s", 24*days, text[len(m[0]):])
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%s is not a duration; write a number and ms, s, m, h or d, as in 10s", SafeQuote(s))
	}
	return d, nil
}

// CheckInterval refuses a duration outside 10ms to 1h.
func CheckInterval(key string, d time.Duration) *Fault {
	if d < 10*time.Millisecond || d > time.Hour {
		return Invalid(key, "%v is out of range; write a duration from 10ms to 1h", d)
	}
	return nil
}
