package server

import (
	"fmt"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/binweave/binweave/binlogserver"
	"github.com/binweave/binweave/internal/config"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// channelOn takes NAME@HOST.
func channelOn(text string) config.Channel {
	name, host, _ := strings.Cut(text, "@")
	c := config.DefaultChannel(name)
	c.Host = host
	return c
}

func configWith(dir string, channels ...string) *config.Config {
	cfg := &config.Config{DataDir: dir}
	for _, text := range channels {
		cfg.Channels = append(cfg.Channels, channelOn(text))
	}
	return cfg
}

// wantChannels starts with a configuration, and compares the channels that count.
func wantChannels(t *testing.T, cfg *config.Config, want string) *definitions {
	t.Helper()
	d, err := loadDefinitions(cfg, zap.NewNop())
	must(t, err)
	var got []string
	for _, c := range d.all() {
		got = append(got, c.Name+"@"+c.Host)
		if d.amended[c.Name].Stopped {
			got = append(got, "(stopped)")
		}
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("got %v, want %s", got, want)
	}
	return d
}

func TestAChangeCountsUntilTheConfigurationIsEdited(t *testing.T) {
	dir := t.TempDir()
	d := wantChannels(t, configWith(dir, "east@a", "west@b"), "east@a west@b")
	must(t, d.amend("east", func(a *amendment) { a.Channel = new(channelOn("east@c")) }))
	must(t, d.amend("west", func(a *amendment) { a.Removed = true }))
	must(t, d.amend("added", func(a *amendment) { a.Channel, a.Stopped = new(channelOn("added@d")), true }))
	wantChannels(t, configWith(dir, "east@a", "west@b"), "east@c added@d (stopped)")
	wantChannels(t, configWith(dir, "east@e", "west@f"), "east@e west@f added@d (stopped)")
	wantChannels(t, configWith(dir, "east@a", "west@b"), "east@a west@b added@d (stopped)")

	if _, err := loadDefinitions(configWith(dir, "east@d"), zap.NewNop()); err == nil || !strings.Contains(err.Error(), "same node") {
		t.Errorf("two channels on one node: %v", err)
	}
}

func TestAMirrorTakesItsSourcesChannelsUnlessItHasItsOwn(t *testing.T) {
	source := configWith(t.TempDir(), "east@a", "west@b")
	must(t, wantChannels(t, source, "east@a west@b").amend("west", func(a *amendment) { a.Stopped = true }))
	text, err := (&metadataStore{env: env{cfg: source}}).encode()
	must(t, err)
	for want, mirror := range map[string]*config.Config{
		"east@a west@b (stopped)": configWith(t.TempDir()),
		"east@c west@b (stopped)": configWith(t.TempDir(), "east@c", "west@b"),
	} {
		must(t, (&metadataStore{env: env{cfg: mirror}}).store(text))
		wantChannels(t, mirror, want)
	}
}

func TestChangeReplicationSourcePicksATLSMode(t *testing.T) {
	type change = binlogserver.ChannelChange
	for i, c := range []struct {
		from   string
		change change
		want   string
	}{
		{config.TLSDisabled, change{Host: new("a")}, config.TLSDisabled},
		{config.TLSPreferred, change{SSL: new(true)}, config.TLSRequired},
		{config.TLSPreferred, change{SSLCA: new("ca.pem")}, config.TLSVerifyCA},
		{config.TLSRequired, change{SSLVerifyServerCert: new(true)}, config.TLSVerifyIdentity},
		{config.TLSVerifyIdentity, change{SSL: new(true)}, config.TLSVerifyIdentity},
		{config.TLSVerifyIdentity, change{SSL: new(false)}, config.TLSPreferred},
	} {
		channel := channelOn(fmt.Sprint("east@db", i))
		channel.TLS.Mode = c.from
		must(t, edit(c.change)(&channel, true))
		if channel.TLS.Mode != c.want {
			t.Errorf("case %d: got %s, want %s", i, channel.TLS.Mode, c.want)
		}
	}
}
