package control

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
)

var errTooMany = errors.New("too many")

// counter answers with the numbers below its argument, and fails after three.
func counter(admin bool) (Command[int, int], Mux) {
	count, m := Command[int, int]{Name: "count", Admin: admin}, Mux{}
	count.HandleAll(m, func(_ context.Context, n int) ([]int, error) {
		if n > 3 {
			return []int{0, 1, 2}, errTooMany
		}
		return []int{0, 1, 2}[:n], nil
	})
	return count, m
}

func TestRowsComeBeforeAnError(t *testing.T) {
	count, m := counter(true)
	if rows, err := count.All(t.Context(), m, 0); rows == nil || len(rows) != 0 || err != nil {
		t.Errorf("no rows: got %#v, %v", rows, err)
	}
	if rows, err := count.All(t.Context(), m, 4); !slices.Equal(rows, []int{0, 1, 2}) || !errors.Is(err, errTooMany) {
		t.Errorf("got %v, %v", rows, err)
	}
	calls, stop := 0, errors.New("stop")
	if err := count.Each(t.Context(), m, 3, func(int) error { calls++; return stop }); calls != 1 || !errors.Is(err, stop) {
		t.Errorf("a caller that stops got %d rows, and %v", calls, err)
	}
}

func TestRefusals(t *testing.T) {
	_, m := counter(true)
	for _, c := range []struct {
		admin            bool
		name, args, want string
	}{
		{false, "count", "1", "needs a user with role: admin"},
		{true, "absent", "1", `no command "absent"`},
		{true, "count", `"text"`, "cannot read the arguments of count"},
	} {
		err := m.Command(t.Context(), c.admin, c.name, []byte(c.args), func(row []byte) error {
			t.Errorf("%+v gave the row %s", c, row)
			return nil
		})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
	if _, err := (Command[int, string]{Name: "count"}).One(t.Context(), m, 1); err == nil || !strings.Contains(err.Error(), "same version") {
		t.Errorf("rows of another type: got %v", err)
	}
	_, open := counter(false)
	if err := open.Command(t.Context(), false, "count", nil, nil); err != nil {
		t.Errorf("a command for everybody: %v", err)
	}
}
