package console

import (
	"context"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/binweave/binweave/internal/status"
)

// states lists those of each kind of part, so that each has a series even while it is 0.
var states = map[string][]string{
	status.KindChannel: {status.Connecting, status.Streaming, status.Waiting, status.Stopped, status.Halted},
	status.KindFlow:    {"connecting", "copying", "streaming", "paused", "stopped", "halted"},
}

var subscriptionStates = []string{status.Streaming, status.Connecting, status.Stopped, status.Missing, status.Unknown}

func metrics(overview func(context.Context) Overview) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		registry := prometheus.NewRegistry()
		registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collector(overview(r.Context())))
		// A compressor would take a megabyte for each client, and these need no account.
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}).ServeHTTP(w, r)
	})
}

// collector is a prometheus.Collector for one scrape.
type collector Overview

func (collector) Describe(chan<- *prometheus.Desc) {}

func gaugeOf(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

func (o collector) Collect(out chan<- prometheus.Metric) {
	// add takes labels and their values in turn.
	add := func(name, help string, value float64, labels ...string) {
		kind, pairs := prometheus.GaugeValue, prometheus.Labels{}
		if strings.HasSuffix(name, "_total") {
			kind = prometheus.CounterValue
		}
		for i := 0; i < len(labels); i += 2 {
			pairs[labels[i]] = strings.ToValidUTF8(labels[i+1], "?")
		}
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("binweave_"+name, help, nil, pairs), kind, value)
	}
	add("build_info", "Always 1.", 1, "version", o.Version, "program", o.Program)
	add("ready", "1 if /readyz answers 200.", gaugeOf(o.Ready))
	for _, a := range o.Alarms {
		add("alarm", "1 for each alarm that is raised.", 1, "alarm", a.Name, "subject", a.Subject)
	}
	// Two tools on one host may give the same server id, and then share a series.
	readers, furthest, readerLags := 0, 0.0, map[[2]string]float64{}
	for _, p := range o.Parts {
		if !hasCounters(p) {
			readers, furthest = readers+1, max(furthest, p.LagSeconds)
			key := [2]string{p.Kind, strings.ToValidUTF8(p.Name, "?")}
			readerLags[key] = max(readerLags[key], p.LagSeconds)
			continue
		}
		own := func(name, help string, value float64) { add(p.Kind+"_"+name, help, value, p.Kind, p.Name) }
		for _, state := range states[p.Kind] {
			add(p.Kind+"_state", "1 for the state that it is in.", gaugeOf(p.State == state), p.Kind, p.Name, "state", state)
		}
		if s := p.Subscription; s != nil {
			for _, state := range subscriptionStates {
				add("subscription_state", "1 for the state that the node's subscription is in.", gaugeOf(s.State == state), p.Kind, p.Name, "state", state)
			}
			add("subscription_lag_seconds", "The age of the oldest transaction of the global log that the node lacks.", s.LagSeconds, p.Kind, p.Name)
		}
		own("lag_seconds", "The age of the oldest transaction that waits.", p.LagSeconds)
		own("transactions_total", "Transactions merged or applied.", float64(p.Transactions))
		if p.Kind == status.KindChannel {
			own("violations_total", "Violations of ownership merged.", float64(p.Violations))
			own("relay_bytes", "What is fetched and not merged.", float64(p.RelayBytes))
		} else {
			own("rows_total", "Rows or commands applied.", float64(p.Rows))
			own("conflicts_total", "Entries written to the conflict log.", float64(p.Conflicts))
		}
	}
	if o.Program != ProgramServer {
		return
	}
	add("active", "1 if this server merges.", gaugeOf(o.Role == "active"))
	add("log_bytes", "The size of the global log's files on this disk.", float64(o.LogBytes))
	add("readers", "Replicas, mirrors, flows and CDC tools that read the global log.", float64(readers))
	add("reader_behind_seconds", "The longest that a reader has been without all of the log.", furthest)
	for key, lag := range readerLags {
		add("reader_lag_seconds", "How long the reader has been without all of the log.", lag, "kind", key[0], "reader", key[1])
	}
	if r := o.Resources; r.DiskSize > 0 {
		add("disk_free_bytes", "The room on the data directory's fullest disk.", float64(r.DiskFree))
		add("disk_size_bytes", "The size of that disk.", float64(r.DiskSize))
	}
	for name, end := range o.Resources.Expiries {
		add("certificate_expiry_timestamp_seconds", "When the certificate expires.", float64(end.Unix()), "certificate", name)
	}
}
