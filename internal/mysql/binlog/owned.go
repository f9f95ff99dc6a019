package binlog

import "regexp"

var (
	ownedUUID   = regexp.MustCompile(`[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`)
	ownerThread = regexp.MustCompile(`#\d+`)
)

// ParseOwnedGTIDs reads the global gtid_owned, which lists the transactions that are in progress. MySQL prints
// it as UUID:NUMBER#THREAD:NUMBER#THREAD, with nothing between a thread's digits and those of the next UUID.
func ParseOwnedGTIDs(text string) (*GTIDSet, error) {
	separated := ownedUUID.ReplaceAllString(text, ",$0")
	return ParseGTIDSet(ownerThread.ReplaceAllString(separated, ""))
}
