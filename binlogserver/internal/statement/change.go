package statement

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver/internal/wire"
)

// Change is CHANGE REPLICATION SOURCE TO.
type Change struct {
	ChannelChange
	// Channel is nil without FOR CHANNEL.
	Channel *string
	// Ignored lists options that were given and make no difference to binweave.
	Ignored []string
}

// ChannelChange is the options of a Change. A nil field was not given.
type ChannelChange struct {
	// Name is set by the server: that of an existing channel, or else as typed, in lower case.
	// MySQL's nameless channel is called "default".
	Name string

	Host, User, Password *string
	Port                 *uint16

	// The server refuses an AutoPosition that is true together with LogFile or LogPos.
	AutoPosition *bool
	LogFile      *string
	LogPos       *int64

	Heartbeat *time.Duration

	SSL, SSLVerifyServerCert *bool
	SSLCA, SSLCert, SSLKey   *string
}

// maxHeartbeat is MySQL's longest heartbeat period, in seconds.
const maxHeartbeat = 4294967

// otherOption matches MySQL's remaining options. Any other word might be part
// of a badly quoted password, so it is not repeated.
var otherOption = regexp.MustCompile(`^(SOURCE|RELAY_LOG|REQUIRE|IGNORE_SERVER|PRIVILEGE_CHECKS|ASSIGN_GTIDS|NETWORK|GTID)_[A-Z_]{1,32}$`)

func (p *parser) change() Statement {
	var c Change
	for more := true; more; more = p.take(",") {
		p.option(&c)
	}
	c.Channel = p.channel()
	return c
}

func (p *parser) option(c *Change) {
	option := strings.Replace(strings.ToUpper(p.of(p.peek())), "MASTER", "SOURCE", 1)
	if option != "GET_SOURCE_PUBLIC_KEY" && !otherOption.MatchString(option) {
		p.expected("an option such as SOURCE_HOST")
		return
	}
	p.next++
	p.need("=")
	switch option {
	case "SOURCE_HOST":
		if c.Host = new(strings.TrimSpace(p.text())); *c.Host == "" {
			p.wrongArgument(option)
		}
	case "SOURCE_PORT":
		port := p.integer()
		if port < 1 || port > math.MaxUint16 {
			p.wrongArgument(option)
		}
		c.Port = new(uint16(port))
	case "SOURCE_USER":
		c.User = new(p.text())
	case "SOURCE_PASSWORD":
		c.Password = new(p.text())
	case "SOURCE_AUTO_POSITION":
		c.AutoPosition = new(p.integer() != 0)
	case "SOURCE_LOG_FILE":
		c.LogFile = new(p.text())
	case "SOURCE_LOG_POS":
		c.LogPos = new(max(p.integer(), 4))
	case "SOURCE_HEARTBEAT_PERIOD":
		c.Heartbeat = new(p.seconds())
	case "SOURCE_SSL":
		c.SSL = new(p.integer() != 0)
	case "SOURCE_SSL_VERIFY_SERVER_CERT":
		c.SSLVerifyServerCert = new(p.integer() != 0)
	case "SOURCE_SSL_CA":
		c.SSLCA = new(p.text())
	case "SOURCE_SSL_CERT":
		c.SSLCert = new(p.text())
	case "SOURCE_SSL_KEY":
		c.SSLKey = new(p.text())
	case "SOURCE_CONNECT_RETRY", "SOURCE_RETRY_COUNT", "GET_SOURCE_PUBLIC_KEY":
		p.integer()
		c.Ignored = append(c.Ignored, option)
	default:
		p.fail(Unsupported("the option %s", option))
	}
}

func (p *parser) wrongArgument(option string) {
	p.fail(mysql.NewDefaultError(mysql.ER_WRONG_ARGUMENTS, option))
}

// seconds reads a number that may have a fraction.
func (p *parser) seconds() time.Duration {
	start := p.peek().start
	rest := p.sql[start:]
	number := rest[:len(rest)-len(strings.TrimLeft(rest, "0123456789."))]
	seconds, err := strconv.ParseFloat(number, 64)
	if err != nil {
		p.expected("a number of seconds")
	} else if seconds > maxHeartbeat {
		p.fail(wire.Errorf(mysql.ER_SLAVE_HEARTBEAT_VALUE_OUT_OF_RANGE,
			"The requested value for the heartbeat period is either negative or exceeds the maximum allowed (%d seconds).", maxHeartbeat))
	}
	for !p.done() && p.peek().end <= start+len(number) {
		p.next++
	}
	return time.Duration(math.Round(seconds*1000)) * time.Millisecond
}
