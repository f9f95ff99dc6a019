package servicetest

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

func init() { logging.Disable() } // a test says what it makes of a fault

// RedisServer is a Redis, a Valkey or a Sentinel, with a client.
type RedisServer struct {
	*Server
	Client *redis.Client
	// program is the server's, and that of a Sentinel for it.
	program string
}

// Redis starts one of a version such as 6.2, or the newest for "". Its settings are lines of redis.conf.
func Redis(t testing.TB, version string, settings ...string) *RedisServer {
	t.Helper()
	usual := []string{`save ""`, "repl-diskless-sync-delay 0", "repl-backlog-size 32mb"}
	if version == "" {
		usual = append(usual, "enable-debug-command yes")
	}
	return startRedis(t, mysqltest.RequireProgram(t, "redis-server", strings.TrimSuffix("redis-server="+version, "=")), append(usual, settings...))
}

// Valkey starts the newest, with settings as for Redis.
func Valkey(t testing.TB, settings ...string) *RedisServer {
	t.Helper()
	usual := []string{`save ""`, "repl-diskless-sync-delay 0", "repl-backlog-size 32mb", "enable-debug-command yes"}
	return startRedis(t, mysqltest.RequireProgram(t, "valkey-server", "valkey-server"), append(usual, settings...))
}

// Sentinel starts one that watches a primary under the name "main", and fails it over by itself within seconds.
func Sentinel(t testing.TB, primary *RedisServer, settings ...string) *RedisServer {
	t.Helper()
	return startRedis(t, primary.program, append([]string{
		fmt.Sprintf("sentinel monitor main %s %d 1", mysqltest.Host, primary.Port), "sentinel down-after-milliseconds main 2000", "sentinel failover-timeout main 5000",
	}, settings...), "--sentinel")
}

func startRedis(t testing.TB, program string, settings []string, flags ...string) *RedisServer {
	s := newServer(t)
	s.write("redis.conf", strings.Join(append([]string{"bind " + mysqltest.Host, "port " + strconv.Itoa(s.Port)}, settings...), "\n")+"\n")
	s.question, s.answer = "PING\r\nQUIT\r\n", "+PONG"
	s.command = append([]string{program, "./redis.conf"}, flags...)
	s.Start()
	client := redis.NewClient(&redis.Options{Addr: s.Addr(), Protocol: 2, MaxRetries: -1, DialerRetries: 1})
	t.Cleanup(func() { _ = client.Close() })
	return &RedisServer{s, client, program}
}

// Do runs commands, whose words have spaces between them, on one connection. It returns the last reply.
func (s *RedisServer) Do(commands ...string) (reply any) {
	s.t.Helper()
	client := redis.NewClient(s.Client.Options()) // it may be left in another database
	defer client.Close()
	conn := client.Conn()
	for _, command := range commands {
		var args []any
		for _, word := range strings.Fields(command) {
			args = append(args, word)
		}
		var err error
		if reply, err = conn.Do(s.t.Context(), args...).Result(); err != nil && err != redis.Nil { //nolint:errorlint // it is not wrapped
			s.t.Fatalf("%.100s: %v", command, err)
		}
	}
	return reply
}

// Report returns the text of INFO. It asks again if it is cut off, as every client is when a Sentinel changes the server's role.
func (s *RedisServer) Report() (text string) {
	s.t.Helper()
	var err error
	for range 3 {
		if text, err = s.Client.Info(s.t.Context()).Result(); err == nil {
			break
		}
	}
	s.must(err)
	return text
}

// Info returns a field of INFO.
func (s *RedisServer) Info(field string) string {
	s.t.Helper()
	_, rest, _ := strings.Cut(s.Report(), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}
