package snapshot

import (
	"fmt"
	"slices"
	"strings"
)

// union lists each object once. A table that several nodes give is a sharded one, and gets all their rows.
func union(nodes []*nodeView) (objects []*object, err error) {
	first := map[[3]string]*object{}
	for _, nv := range nodes {
		for _, o := range nv.schema.objects {
			key := [3]string{o.kind, o.db, o.name}
			switch earlier := first[key]; {
			case o.kind != KindDatabase && !nv.Supplies(o.db, o.table):
			case earlier == nil:
				first[key], objects = o, append(objects, o)
			case o.kind == KindTable && earlier.shape() != o.shape():
				return nil, fmt.Errorf("%s has no owner, and is defined differently on %s than on another node; make them alike", o, nv)
			}
		}
	}
	slices.SortStableFunc(objects, func(a, b *object) int { return slices.Index(kinds, a.kind) - slices.Index(kinds, b.kind) })
	return objects, nil
}

// byDependency moves each view behind those that it names. MySQL shows them with their database.
func byDependency(objects []*object) (ordered []*object) {
	placed := map[*object]bool{}
	views := slices.DeleteFunc(slices.Clone(objects), func(o *object) bool { return o.kind != KindView })
	var place func(*object)
	place = func(o *object) {
		if placed[o] {
			return
		}
		placed[o] = true
		for _, view := range views {
			if o.kind == KindView && strings.Contains(o.create, view.sqlName()) {
				place(view)
			}
		}
		ordered = append(ordered, o)
	}
	for _, o := range objects {
		place(o)
	}
	return ordered
}
