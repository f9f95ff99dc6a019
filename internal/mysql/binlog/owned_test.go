package binlog

import "testing"

func TestOwnedGTIDsOfSeveralServersAreToldApart(t *testing.T) {
	const letters, digits = "aaaaaaaa-0000-0000-0000-000000000001", "12345678-0000-0000-0000-000000000002"
	for owned, want := range map[string]string{
		"":                                       "",
		letters + ":6#11:8#12":                   letters + ":6:8",
		digits + ":3#9," + letters + ":6#11":     digits + ":3," + letters + ":6",
		digits + ":3#9" + letters + ":6#11":      digits + ":3," + letters + ":6",
		letters + ":6#11" + digits + ":7#9:8#10": digits + ":7-8," + letters + ":6",
		letters + ":6#11" + letters + ":pay:2#9": letters + ":6:pay:2",
	} {
		if got, err := ParseOwnedGTIDs(owned); err != nil || got.String() != want {
			t.Errorf("%s: %v, %v; want %s", owned, got, err, want)
		}
	}
}
