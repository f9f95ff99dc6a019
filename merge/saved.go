package merge

import "github.com/binweave/binweave/storage"

// savedMap is a map that commits with the log, each entry under its own key.
type savedMap[V any] struct {
	prefix string
	// all may be read directly, and is changed only by put and remove.
	all     map[string]V
	changed map[string]bool
}

func newSavedMap[V any](prefix string) savedMap[V] {
	return savedMap[V]{prefix, map[string]V{}, map[string]bool{}}
}

func (s *savedMap[V]) load(log *storage.Log) (err error) {
	s.all, err = storage.Saved[V](log, s.prefix)
	return err
}

func (s *savedMap[V]) has(key string) bool {
	_, found := s.all[key]
	return found
}

func (s *savedMap[V]) put(key string, value V) { s.all[key], s.changed[key] = value, true }

func (s *savedMap[V]) remove(key string) {
	if s.has(key) {
		delete(s.all, key)
		s.changed[key] = true
	}
}

// save adds the changes to the log's next commit, and reports whether there were any.
func (s *savedMap[V]) save(log *storage.Log) bool {
	if len(s.changed) == 0 {
		return false
	}
	for key := range s.changed {
		if value, found := s.all[key]; found {
			log.Put(s.prefix+key, value)
		} else {
			log.Put(s.prefix+key, nil)
		}
	}
	s.changed = map[string]bool{}
	return true
}
