package searchsink

import "github.com/cespare/xxhash/v2"

// The external version of a request's documents is, from the highest bit down:
//
//	01   which puts it above any counter, and any time in nanoseconds
//	32   bits of the epoch
//	10   bits that count the epoch's requests
//	20   bits of a hash of the flow's name
//
// So versions rise, and a document's version tells whether the flow has written it.
const (
	versionFloor         = 1 << 62
	requestBits, tagBits = 10, 20
	epochShift           = requestBits + tagBits
	// firstEpoch is the start of 2024, which is before any release. Epochs keep up with the time in seconds.
	firstEpoch = 1_704_067_200
)

func flowTag(flow string) int64 { return int64(xxhash.Sum64String(flow) % (1 << tagBits)) }

func (t *target) version() int64 {
	return versionFloor | t.progress.Epoch<<epochShift | t.requests<<tagBits | flowTag(t.flow)
}

// wrote reports whether a document's version is of this flow. Up to progress.Untagged, a version was only its epoch and a count.
func (t *target) wrote(version int64) bool {
	if version >= versionFloor {
		return version%(1<<tagBits) == flowTag(t.flow)
	}
	return firstEpoch <= version>>epochShift && version>>epochShift <= t.progress.Untagged
}
