package config

import (
	"strings"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/configtest"
)

func TestDurationsTakeDays(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"7d": 7 * day, "7 Days": 7 * day, "1 day": day, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour, "1d 30min": day + 30*time.Minute,
		"72 hours": 3 * day, "90 minutes": 90 * time.Minute, "5ms": 5 * time.Millisecond,
		"d": 0, "7dd": 0, "1d7": 0, "-1d": 0, "1w": 0, "6 months": 0, "999999d": 0,
	} {
		if got, err := ParseDuration(text); got != want || (err == nil) != (want != 0) {
			t.Errorf("%s: got %v and %v, want %v", text, got, err, want)
		}
	}
}

func TestRetentionAndArchive(t *testing.T) {
	dir := configtest.Folder(t)
	configtest.Equal(t, mustLoad(t, dir, "retention:\narchive:\n").Retention, Retention{})
	configtest.Equal(t, mustLoad(t, dir, "retention: {max_age: 7d, max_size: 100GiB}").Retention, Retention{7 * day, 100 * GiB, day, 25 * GiB, 2 * time.Minute})
	configtest.Equal(t, mustLoad(t, dir, "retention: {max_size: 1GiB, grace_age: 0s, grace_size: 0B, grace_reconnect: 0s}").Retention, Retention{MaxSize: GiB})

	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "key")
	t.Setenv("AWS_SESSION_TOKEN", "token")
	t.Setenv("AWS_REGION", "eu-west-1")
	configtest.Equal(t, mustLoad(t, dir, "archive: {endpoint: s3.example.com, bucket: 's3://logs/'}").Archive, &Archive{
		Endpoint: "s3.example.com", Secure: true, Bucket: "logs", Region: "eu-west-1", AccessKey: "id", SecretKey: "key", SessionToken: "token", Timeout: 15 * time.Second,
	})
	configtest.Equal(t, mustLoad(t, dir, "archive: {endpoint: 'HTTP://[::1]:8333/', bucket: logs, prefix: /a/b/, access_key: me, secret_key_env: NODE_PASSWORD}").Archive, &Archive{
		Endpoint: "[::1]:8333", Bucket: "logs", Prefix: "a/b", AccessKey: "me", SecretKey: "from env", Timeout: 15 * time.Second,
	})
	configtest.Equal(t, mustLoad(t, dir, "archive: {endpoint: 'https://store:9000', bucket: logs, region: r, access_key: me, secret_key_file: admin.password, ca: ca.pem, timeout: 5s, max_age: 365d}").Archive, &Archive{
		Endpoint: "store:9000", Secure: true, CA: dir + "/ca.pem", Bucket: "logs", Region: "r", AccessKey: "me", SecretKey: "from file", Timeout: 5 * time.Second, MaxAge: 365 * day,
	})
}

func TestRetentionAndArchiveErrors(t *testing.T) {
	dir := configtest.Folder(t)
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	const store = "archive: {endpoint: 'http://store', bucket: logs, "
	for text, want := range map[string]string{
		"retention: 7d":                                         ":1: retention: expected keys with values",
		"retention:\n  max_age: 7":                              `:2: retention.max_age: "7" has no unit`,
		"retention: {max_age: 6M}":                              "could be months or minutes",
		"retention: {max_age: 0s}":                              "or leave the key out",
		"retention: {max_size: 10}":                             "has no unit",
		"retention: {max_size: 1GiB, grace_size: 2000TiB}":      "from 0B to 1024TiB",
		"retention: {grace_age: 1h}":                            "there is no limit",
		"retention:\n  max_age: 1d\n  grace_reconnect: 2h":      ":3: retention.grace_reconnect: 2h0m0s is out of range",
		"archive: s3://logs":                                    "expected keys with values",
		"archive: {bucket: logs}":                               "archive.endpoint: missing",
		"archive: {endpoint: store}":                            "archive.bucket: missing",
		"archive: {endpoint: 'https://store/logs'}":             "give bucket and prefix beside it",
		"archive: {endpoint: 's3://logs'}":                      "give bucket and prefix beside it",
		"archive: {endpoint: 'store:99999'}":                    "is not an endpoint",
		"archive: {endpoint: 'https://me:hunter2/x@store'}":     "takes no account",
		"archive: {bucket: logs/east}":                          "put what follows it into prefix",
		"archive: {bucket: x}":                                  "is not a bucket's name",
		"archive: {prefix: a/../b}":                             "archive.prefix",
		"archive: {access_key: me secret_key=hunter2}":          "missing comma",
		"archive: {bucket: logs secret_key=hunter2}":            "is not a bucket's name",
		"archive: {secret_key: ab,hunter2}":                     "not shown",
		store + "}":                                             "AWS_ACCESS_KEY_ID",
		store + "access_key: me}":                               "a key is missing",
		store + "secret_key: hunter2}":                          "a key is missing",
		store + "secret_key_env: hunter2}":                      "is unset or empty",
		store + "secret_key: a, secret_key_env: NODE_PASSWORD}": "keep one",
		store + "ca: ca.pem}":                                   "without TLS",
		store + "timeout: 0s}":                                  "out of range",
	} {
		_, err := Load(configtest.Write(t, dir, "binweave.yaml", text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\n got %v\nwant %s", text, err, want)
		}
	}
	if _, err := LoadClient(configtest.Write(t, dir, "binweave.yaml", store+"}")); err != nil {
		t.Errorf("a command needs no keys: %v", err)
	}
}
