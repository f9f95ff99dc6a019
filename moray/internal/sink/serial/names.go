package serial

import (
	"hash/crc32"
	"slices"

	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/statefile"
)

// NamePages is the number of pages that a Names is stored in. They are numbered from 0.
const NamePages = 64

const namesVersion = 1

// namePage has the database and the table that each name belongs to.
type namePage map[string][2]string

// Names maps the names of a target's objects to the source tables that they belong to.
// The package's comment says how a Target uses it.
type Names struct {
	owners map[string]sqltext.Object
	// undo has the present batch's changes, oldest first.
	undo []nameChange
	// unsaved marks the pages that may differ from the target's.
	unsaved [NamePages]bool
}

// nameChange is what a name was before a batch changed it.
type nameChange struct {
	name  string
	owner sqltext.Object
	taken bool
}

func loadNames(pages [][]byte) (*Names, error) {
	n := &Names{owners: map[string]sqltext.Object{}}
	for _, data := range pages {
		var page namePage
		if err := statefile.Decode(data, namesVersion, &page); err != nil {
			return nil, err
		}
		for name, owner := range page {
			n.owners[name] = sqltext.Object{DB: owner[0], Table: owner[1]}
		}
	}
	return n, nil
}

func pageOf(name string) int { return int(crc32.ChecksumIEEE([]byte(name)) % NamePages) }

// Owner returns the table that has a name, if one does.
func (n *Names) Owner(name string) (owner sqltext.Object, taken bool) {
	owner, taken = n.owners[name]
	return owner, taken
}

// Claim gives a free name to a table, and returns the table that has the name now.
// The name is UTF-8, in the form in which the target compares it.
func (n *Names) Claim(name string, table sqltext.Object) (owner sqltext.Object) {
	if owner, taken := n.owners[name]; taken {
		return owner
	}
	n.noteChange(name)
	n.owners[name] = table
	return table
}

// Release frees a name, once its object holds nothing of its table any more.
func (n *Names) Release(name string) {
	if _, taken := n.owners[name]; taken {
		n.noteChange(name)
		delete(n.owners, name)
	}
}

func (n *Names) noteChange(name string) {
	owner, taken := n.owners[name]
	n.undo = append(n.undo, nameChange{name, owner, taken})
	n.unsaved[pageOf(name)] = true
}

// MarkAllUnsaved makes the next Unsaved return every page that has a name.
func (n *Names) MarkAllUnsaved() {
	for name := range n.owners {
		n.unsaved[pageOf(name)] = true
	}
}

// Unsaved returns, by number, the pages that the target must store with this batch. Each is JSON.
// A target without transactions may call it before each step, and gets what has changed since.
func (n *Names) Unsaved() map[int][]byte {
	if !slices.Contains(n.unsaved[:], true) {
		return nil
	}
	var pages [NamePages]namePage
	for number, unsaved := range n.unsaved {
		if unsaved {
			pages[number] = namePage{}
		}
	}
	for name, owner := range n.owners {
		if page := pages[pageOf(name)]; page != nil {
			page[name] = [2]string{owner.DB, owner.Table}
		}
	}
	encoded := map[int][]byte{}
	for number, page := range pages {
		if page != nil {
			encoded[number] = statefile.Encode(namesVersion, page)
		}
	}
	n.unsaved = [NamePages]bool{}
	return encoded
}

func (n *Names) commit() { n.undo = nil }

// rollBack undoes the changes of a batch that has failed. A target without
// transactions may have stored them, so the next batch writes their pages again.
func (n *Names) rollBack() {
	for _, c := range slices.Backward(n.undo) {
		if c.taken {
			n.owners[c.name] = c.owner
		} else {
			delete(n.owners, c.name)
		}
		n.unsaved[pageOf(c.name)] = true
	}
	n.undo = nil
}
