// Package integration tests the built program from outside, against real MySQL
// servers. It imports none of the product's code: results are judged by
// replicas, by mysqlbinlog and by the nodes themselves.
//
// Three variables widen a run:
//
//	BINWEAVE_SEED          another seed for the random faults
//	BINWEAVE_RECORDED_DIR  another folder of cases like testdata/recorded
//	BINWEAVE_SAMPLE_SQL    SQL files, listed as in PATH, to send to a replica
package integration
