package main

import (
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// limits measures what the disk and a socket give to a program that does nothing else.
func (b *bench) limits() error {
	var disk, syncs, socket samples
	block := make([]byte, 256<<10)
	writing := func(times *samples, size, perSync, count int, value func(seconds float64) float64) func() error {
		return func() error {
			file, err := os.CreateTemp("", "binweave-bench-")
			if err != nil {
				return err
			}
			defer os.Remove(file.Name())
			began := time.Now()
			for n := 1; n <= count && err == nil; n++ {
				if _, err = file.Write(block[:size]); err == nil && n%perSync == 0 {
					err = file.Sync()
				}
			}
			times.add(value(time.Since(began).Seconds()))
			return errors.Join(err, file.Close())
		}
	}
	blocks := int(b.size) / len(block)
	speed := func(seconds float64) float64 { return float64(blocks*len(block)) / 1e6 / seconds }
	err := b.repeat(
		writing(&disk, len(block), 32, blocks, speed),
		writing(&syncs, 512, 1, 1000, func(seconds float64) float64 { return seconds }),
		func() error {
			listener, err := net.Listen("tcp", mysqltest.Host+":0")
			if err != nil {
				return err
			}
			defer listener.Close()
			out, err := net.Dial("tcp", listener.Addr().String())
			if err != nil {
				return err
			}
			defer out.Close()
			in, err := listener.Accept()
			if err != nil {
				return err
			}
			defer in.Close()
			began := time.Now()
			go func() {
				for range blocks {
					_, _ = out.Write(block) // the reader then fails too
				}
			}()
			for n, buffer := 0, make([]byte, len(block)); n < blocks && err == nil; n++ {
				_, err = io.ReadFull(in, buffer)
			}
			socket.add(speed(time.Since(began).Seconds()))
			return err
		})
	if err == nil {
		b.add(figure{measure: "The disk alone: appending, with a sync every 8 MiB", unit: "MB/s", ours: disk},
			figure{measure: "The disk alone: a small append and its sync", unit: "ms", ours: syncs},
			figure{measure: "A loopback socket alone", unit: "MB/s", ours: socket})
	}
	return err
}
