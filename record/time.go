package record

import "time"

// UpTo returns a time before which the node has committed nothing that lies beyond the cursor, or zero if none is known.
func (c *Cursor) UpTo() time.Time {
	if micros := max(c.Newest, int64(c.FileCreated)*1e6); micros > 0 {
		return time.UnixMicro(micros)
	}
	return time.Time{}
}
