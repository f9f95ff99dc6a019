package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"regexp"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/release"
	"github.com/binweave/binweave/packaging"
)

func (a *app) initCommand() *cobra.Command {
	var forMoray bool
	var dataDir string
	var layout clusterLayout
	cmd := &cobra.Command{Use: "init", Short: "Write a starting configuration, with new passwords", Args: cobra.NoArgs}
	cmd.RunE = action(func(context.Context, []string) error {
		text, name, next := packaging.Server, a.configFile, "List your nodes under channels, and run `binweave serve`."
		if forMoray {
			text, next = packaging.Moray, "List your flows, and run `binweave moray run`."
			if !cmd.Flags().Changed("config") {
				name = "moray.yaml"
			}
		}
		text = packaging.Fill(text, dataDir, func() string { return strings.ToLower(rand.Text()) })
		text, err := layout.apply(text)
		if err != nil {
			return err
		}
		if len(layout.nodes) > 0 {
			next = "Run `binweave check`, and then `binweave serve`."
		}
		file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("%s is there already; move it away, or name another file with --config", name)
		} else if err != nil {
			return err
		}
		_, err = file.WriteString(text)
		if err = errors.Join(err, file.Close()); err == nil {
			fmt.Printf("Wrote %s, which has the passwords. %s\n", name, next)
		}
		return err
	})
	cmd.Flags().BoolVar(&forMoray, "moray", false, "write Moray's, by default as moray.yaml")
	cmd.Flags().StringVar(&dataDir, "data-dir", "", "the `DIR` for its data, by default beside the file")
	cmd.Flags().StringArrayVar(&layout.nodes, "node", nil, "a node as `USER:PASSWORD@HOST:PORT`, once for each; without :PASSWORD, the variable MYSQL_PWD gives that")
	cmd.Flags().StringVar(&layout.advertise, "advertise", "", "the `HOST:PORT` by which nodes and replicas reach binweave")
	cmd.Flags().StringVar(&layout.http, "http", "", "the `HOST:PORT` of the console and the metrics")
	cmd.MarkFlagsMutuallyExclusive("moray", "node")
	cmd.MarkFlagsMutuallyExclusive("moray", "advertise")
	return cmd
}

// clusterLayout is the addresses that init is given.
type clusterLayout struct {
	nodes           []string
	advertise, http string
}

// apply writes the addresses into a starting configuration. The channels are named rw1, rw2 and so on.
func (l clusterLayout) apply(text string) (string, error) {
	replace := func(pattern, with string) {
		text = regexp.MustCompile("(?m)^"+pattern+"$").ReplaceAllLiteralString(text, with)
	}
	if l.advertise != "" {
		host, port, err := net.SplitHostPort(l.advertise)
		if err != nil || host == "" || port == "" {
			return "", misusef("write --advertise as HOST:PORT")
		}
		if !config.IsLoopback(host) {
			host = "0.0.0.0"
		}
		replace("listen: .*\n# advertise: .*", fmt.Sprintf("listen: %q\nadvertise: %q", net.JoinHostPort(host, port), l.advertise))
	}
	if l.http != "" {
		if _, _, err := net.SplitHostPort(l.http); err != nil {
			return "", misusef("write --http as HOST:PORT")
		}
		replace("http: .*", fmt.Sprintf("http: %q", l.http))
	}
	channels := "channels:"
	for i, typed := range l.nodes {
		node, err := parseTarget(typed)
		if err != nil {
			return "", misusef("write --node as USER:PASSWORD@HOST:PORT")
		}
		channels += fmt.Sprintf("\n  - {name: rw%d, host: %q, port: %d, user: %q, password: %q}", i+1, node.Host, node.Port, node.User, string(node.Password))
	}
	if len(l.nodes) > 0 {
		replace("channels:(\n#  - .*)*", channels)
	}
	return text, nil
}

func (a *app) versionCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use: "version", Short: "Show which binweave this is", Args: cobra.NoArgs,
		RunE: action(func(context.Context, []string) error {
			if a.json {
				return printJSON(map[string]string{"version": release.Version(), "go": runtime.Version(), "os": runtime.GOOS, "arch": runtime.GOARCH})
			}
			_, err := fmt.Printf("binweave %s (%s, %s/%s)\n", release.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		}),
	})
}
