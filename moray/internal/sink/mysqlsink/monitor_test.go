package mysqlsink

import "testing"

func TestBudgetLeavesRoomOnTheTarget(t *testing.T) {
	for _, c := range []struct{ server, account, others, want int }{
		{400, 0, 10, 100}, {400, 0, 280, 20}, {400, 0, 399, minBudget}, {400, 14, 10, 10}, {400, 3, 10, minBudget},
	} {
		if got := budgetFor(c.server, c.account, c.others); got != c.want {
			t.Errorf("%+v: the budget is %d", c, got)
		}
	}
}
