package conn

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// ServerDefaults makes a session compute generated columns from row events as the server's replica thread does.
const ServerDefaults = "SET time_zone = DEFAULT, lc_time_names = DEFAULT"

// EndServerDefaults returns to the values of Settings.
const EndServerDefaults = "SET time_zone = '+00:00', lc_time_names = 'en_US'"

// SystemZone describes what a server means by the time zone SYSTEM: its offsets from UTC, in minutes
// and with commas between them, in January and July of some years. system_time_zone does not tell:
// CST is both China's and Chicago's.
type SystemZone string

// SelectSystemZone gives a SystemZone, in the column zone.
var SelectSystemZone = func() string {
	var offsets []string
	for year := 2024; year <= 2032; year++ {
		for _, month := range []int{1, 7} {
			offsets = append(offsets, fmt.Sprintf("TIMESTAMPDIFF(MINUTE, '%d-%02d-15', CONVERT_TZ('%[1]d-%02[2]d-15', '+00:00', 'SYSTEM'))", year, month))
		}
	}
	return "SELECT CONCAT_WS(',', " + strings.Join(offsets, ", ") + ") AS zone"
}()

// Offset returns the zone's first offset as a value for time_zone, and whether that is its only one.
func (z SystemZone) Offset() (offset string, fixed bool) {
	all := slices.Compact(strings.Split(string(z), ","))
	minutes, err := strconv.Atoi(all[0])
	sign := "+"
	if minutes < 0 {
		sign, minutes = "-", -minutes
	}
	return fmt.Sprintf("%s%02d:%02d", sign, minutes/60, minutes%60), err == nil && len(all) == 1
}
