package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

const longRoundTrip = 30 * time.Millisecond

// digits is SQL for random groups of them, as sysbench fills its rows.
func digits(groups int) string {
	return "CONCAT_WS('-'" + strings.Repeat(", LPAD(FLOOR(RAND() * 1e11), 11, '0')", groups) + ")"
}

// morayRemote carries a backlog through two Morays, on loopback and over a long line.
func (b *bench) morayRemote() error {
	// Rows of one letter would compress to nothing.
	l := morayOLTP
	l.transaction = strings.NewReplacer("RPAD(i, 119, 'd')", digits(10), "REPEAT('c', 119)", digits(10), "REPEAT('p', 59)", digits(5)).Replace(l.transaction)
	from, err := makeBacklog(1, l, b.size/5)
	if err != nil {
		return err
	}
	defer from.close()
	var near, far carriage
	var sent samples
	across := func(into *carriage, roundTrip time.Duration) func() error {
		return func() error {
			port, err := mysqltest.ReservePort()
			if err != nil {
				return err
			}
			line, err := mysqltest.NewLine(port, roundTrip)
			if err != nil {
				return err
			}
			defer line.Close()
			const password = "0123456789abcdef"
			receiver := &moray{}
			err = b.carry(from, into, func(sink object) (_ object, err error) {
				if receiver, err = b.newMoray(object{"type": "remote", "listen": port, "password": password}, sink); err == nil {
					err = receiver.start()
				}
				if roundTrip > 0 {
					port = line.Port
				}
				return object{"type": "remote", "address": fmt.Sprint(mysqltest.Host, ":", port), "password": password}, err
			}, from.sameRows)
			if roundTrip > 0 {
				sent.add(float64(line.Sent()) / 1e6)
			}
			return receiver.end(err)
		}
	}
	if err = b.repeat(across(&far, longRoundTrip), across(&near, 0)); err == nil {
		b.add(
			figure{measure: "Moray, OLTP over a round trip of 30 ms: against loopback", unit: "k txn/s", ours: far.rate, theirs: near.rate, atLeast: 0.8},
			figure{measure: "Moray, OLTP: bytes on the link against the binlog's", unit: "MB", ours: sent, theirs: samples{float64(from.bytes) / 1e6}, atMost: 0.333},
		)
	}
	return err
}
