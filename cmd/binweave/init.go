package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/release"
	"github.com/binweave/binweave/packaging"
)

func (a *app) initCommand() *cobra.Command {
	var forMoray bool
	var dataDir string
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
	return cmd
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
