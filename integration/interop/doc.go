// Package interop runs real clients against the built program. Its tests have the
// build tag interop: run `make interop`.
//
// Each test attaches clients to a cluster of its own and plays one story: a
// handoff, rotations, a schema change, a restart and a crash. Every client must
// deliver each row change that was written, once and in order.
//
// The programs in clients/ wrap one library each. They print a line of JSON for
// each changed row, with null for an image that the change lacks:
//
//	{"op": "update", "table": "shop.orders", "before": {"id": 1, …}, "after": {"id": 1, …}}
//
// Debezium's takes its settings as KEY=VALUE. The others take
//
//	HOST PORT USER PASSWORD SERVER_ID (gtid SET | position FILE:OFFSET)
//
// and reconnect by themselves.
package interop
