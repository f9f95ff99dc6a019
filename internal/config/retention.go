package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const day = 24 * time.Hour

// Retention says which closed files of the global log leave this disk. It is zero if the file has none.
type Retention struct {
	// MaxAge and MaxSize are 0 for no limit.
	MaxAge  time.Duration
	MaxSize int64
	// GraceAge and GraceSize are how far past those a reader may hold files back.
	GraceAge  time.Duration
	GraceSize int64
	// GraceReconnect is how long a reader that has left still counts.
	GraceReconnect time.Duration
}

// DefaultRetention has no limits, and the grace that applies unless another is set.
func DefaultRetention() Retention { return Retention{GraceAge: day, GraceReconnect: 2 * time.Minute} }

// Archive names the S3 store that takes closed files.
type Archive struct {
	Endpoint string // host, or host:port
	Secure   bool
	CA       string // the path of a PEM file, or empty
	Bucket   string
	Prefix   string // with no slash at either end
	Region   string // empty to ask the store

	AccessKey               string
	SecretKey, SessionToken Secret

	// Timeout is how long the store may be silent.
	Timeout time.Duration
	// MaxAge is when an archived file is purged from the log, or 0 for never.
	MaxAge time.Duration
}

func (l Loader) retention(to *Retention) Decoder {
	r := DefaultRetention()
	r.GraceSize = -1
	return Section(Fields{
		"max_age":         age(&r.MaxAge, time.Second),
		"max_size":        size(&r.MaxSize, 4*KiB, 1024*TiB),
		"grace_age":       age(&r.GraceAge, 0),
		"grace_size":      size(&r.GraceSize, 0, 1024*TiB),
		"grace_reconnect": Scalar(&r.GraceReconnect, ParseDuration),
	}).Then(func(n *Node) *Fault {
		switch {
		case len(n.Items) == 0:
			return nil
		case r.MaxAge == 0 && r.MaxSize == 0:
			return n.Fault("there is no limit; set max_age or max_size, or remove retention to keep every file")
		case r.GraceReconnect < 0 || r.GraceReconnect > time.Hour:
			return Invalid("grace_reconnect", "%v is out of range; write a duration from 0s to 1h", r.GraceReconnect)
		case r.GraceSize < 0:
			r.GraceSize = r.MaxSize / 4
		}
		*to = r
		return nil
	})
}

var monthsOrMinutes = regexp.MustCompile(`(?i)^[\d.]+\s*m$`)

// age is a duration after which files are deleted, so it takes no guess.
func age(to *time.Duration, least time.Duration) Decoder {
	return Scalar(to, func(s string) (time.Duration, error) {
		d, err := ParseDuration(s)
		switch {
		case monthsOrMinutes.MatchString(s):
			return 0, fmt.Errorf("%s could be months or minutes; write days, as in 90d, or min", SafeQuote(s))
		case err == nil && (d < least || d > 36500*day):
			return 0, fmt.Errorf("%s is out of range; write a duration from %v to 36500d, or leave the key out", SafeQuote(s), least)
		}
		return d, err
	})
}

func (l Loader) archive(a *Archive) Decoder {
	*a = Archive{Secure: true, Timeout: 15 * time.Second}
	return Section(Fields{
		"endpoint":        Scalar(&a.Endpoint, a.parseEndpoint),
		"bucket":          Scalar(&a.Bucket, parseBucket),
		"prefix":          Scalar(&a.Prefix, parsePrefix),
		"region":          Word(&a.Region),
		"access_key":      Word(&a.AccessKey),
		"secret_key":      Verbatim(&a.SecretKey),
		"secret_key_env":  l.indirect(&a.SecretKey, l.PasswordFromEnv),
		"secret_key_file": l.indirect(&a.SecretKey, l.PasswordFromFile),
		"ca":              l.PEMFile(&a.CA),
		"timeout":         Scalar(&a.Timeout, ParseDuration),
		"max_age":         age(&a.MaxAge, time.Second),
	}).Then(a.check, func(n *Node) *Fault { return a.findKeys(n, l.Client) })
}

// parseEndpoint takes a URL, or a host that speaks TLS.
func (a *Archive) parseEndpoint(s string) (string, error) {
	host, plain := strings.CutPrefix(strings.TrimRight(strings.ToLower(s), "/"), "http://")
	if a.Secure = !plain; a.Secure {
		host = strings.TrimPrefix(host, "https://")
	}
	_, notAddress := ParseDialAddress(host)
	switch {
	case strings.Contains(host, "@"):
		return "", errors.New("an endpoint takes no account; give access_key and secret_key beside it")
	case strings.Contains(host, "/"):
		return "", errors.New("an endpoint is the store's address alone, as in https://s3.eu-west-1.amazonaws.com; give bucket and prefix beside it")
	case notAddress != nil && !isHostName(host):
		return "", fmt.Errorf("%s is not an endpoint; write one such as https://s3.eu-west-1.amazonaws.com or http://store:8333", SafeQuote(host))
	}
	return host, nil
}

func parseBucket(s string) (string, error) {
	name := strings.TrimRight(strings.TrimPrefix(s, "s3://"), "/")
	if strings.Contains(name, "/") {
		return "", errors.New("a bucket's name has no slash; put what follows it into prefix")
	} else if s3utils.CheckValidBucketName(name) != nil {
		return "", fmt.Errorf("%s is not a bucket's name; that has 3 to 63 letters, digits, dots and hyphens", SafeQuote(name))
	}
	return name, nil
}

var (
	prefixForm = regexp.MustCompile(`^([\pL\pN_][\pL\pN_.=-]*(/|$))*$`)
	wordForm   = regexp.MustCompile(`^[!-~]+$`)
)

func parsePrefix(s string) (string, error) {
	if s = strings.Trim(s, "/"); !prefixForm.MatchString(s) || len(s) > 512 {
		return "", fmt.Errorf("%s is not allowed; write names of letters, digits and _.=- with a slash between them, as in binlogs/payments, up to 512 bytes", SafeQuote(s))
	}
	return s, nil
}

// Word is text that goes into a request's header.
func Word(to *string) Decoder {
	return Scalar(to, func(s string) (string, error) {
		if !wordForm.MatchString(s) {
			return "", errors.New("the value has a space, or a character that is not ASCII; retype it, and check for a missing comma")
		}
		return s, nil
	})
}

func (a *Archive) check(*Node) *Fault {
	switch {
	case a.Endpoint == "":
		return Invalid("endpoint", "missing; name the store, as in https://s3.eu-west-1.amazonaws.com")
	case a.Bucket == "":
		return Invalid("bucket", "missing; name a bucket that exists")
	case a.CA != "" && !a.Secure:
		return Invalid("ca", "the endpoint starts with http://, which is without TLS; write https://, or remove ca")
	}
	return CheckInterval("timeout", a.Timeout)
}

// findKeys turns to the environment if the section has no keys. It looks nowhere else.
func (a *Archive) findKeys(n *Node, client bool) *Fault {
	var given []string
	for _, entry := range n.Items {
		if strings.HasPrefix(entry.Key, "secret_key") {
			given = append(given, entry.Key)
		}
	}
	if a.AccessKey == "" && given == nil {
		a.AccessKey, a.Region = os.Getenv("AWS_ACCESS_KEY_ID"), cmp.Or(a.Region, os.Getenv("AWS_REGION"))
		a.SecretKey, a.SessionToken = Secret(os.Getenv("AWS_SECRET_ACCESS_KEY")), Secret(os.Getenv("AWS_SESSION_TOKEN"))
	}
	switch {
	case len(given) > 1:
		return Invalid(given[1], "%s is set too; keep one", given[0])
	case !client && (a.AccessKey == "" || a.SecretKey == ""):
		return Invalid("", "a key is missing; set both access_key and secret_key, or neither and export AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	return nil
}
