package mysqlsink

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// However batches are taken and finished, each job runs once, and never before or beside an earlier one that shares a key.
func TestScheduleKeepsTheOrderOfEachKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var s schedule
		var unfinished []*job
		var running []batch
		take := func() bool {
			b := s.next()
			for _, j := range b.jobs {
				for _, earlier := range unfinished {
					shares := slices.ContainsFunc(j.keys, func(k uint64) bool { return slices.Contains(earlier.keys, k) })
					if at := slices.Index(b.jobs, earlier); earlier.seq < j.seq && shares && (at < 0 || at > slices.Index(b.jobs, j)) {
						t.Fatalf("job %d runs before job %d is done", j.seq, earlier.seq)
					}
				}
				if !slices.Contains(unfinished, j) || slices.ContainsFunc(running, func(o batch) bool { return slices.Contains(o.jobs, j) }) {
					t.Fatalf("job %d runs twice", j.seq)
				}
			}
			if b.jobs != nil {
				running = append(running, b)
			}
			return b.jobs != nil
		}
		finish := func(i int) {
			unfinished = slices.DeleteFunc(unfinished, func(j *job) bool { return slices.Contains(running[i].jobs, j) })
			s.finish(running[i])
			running = slices.Delete(running, i, i+1)
		}
		for seq := range rapid.Int64Range(1, 150).Draw(t, "steps") {
			switch step := rapid.IntRange(0, 5).Draw(t, "step"); {
			case step == 0:
				take()
			case step == 1 && len(running) > 0:
				finish(rapid.IntRange(0, len(running)-1).Draw(t, "batch"))
			default:
				j := &job{seq: seq, keys: rapid.SliceOfN(rapid.Uint64Range(0, 30), 0, 3).Draw(t, "keys"), size: rapid.IntRange(0, batchSize/2).Draw(t, "size")}
				unfinished = append(unfinished, j)
				s.add(j)
			}
		}
		for take() || len(running) > 0 {
			finish(0)
		}
		if len(unfinished) > 0 || len(s.last) > 0 {
			t.Fatalf("%d jobs never run, and %d keys are never let go", len(unfinished), len(s.last))
		}
	})
}

func TestScheduleRunsSideBySideOnlyForABacklog(t *testing.T) {
	var s schedule
	var taken []int
	for seq, size := range []int{1, 1, 1, batchSize} {
		s.add(&job{seq: int64(seq), size: size})
		taken = append(taken, len(s.next().jobs))
	}
	if want := []int{1, 0, 0, 3}; !slices.Equal(taken, want) {
		t.Fatalf("the batches have %v jobs, want %v", taken, want)
	}
}
