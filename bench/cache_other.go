//go:build !linux

package main

import "errors"

func uncache([]object) error { return errors.New("the benchmark needs Linux") }
