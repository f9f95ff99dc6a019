package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/binweave/binweave/internal/mysql/password"
)

func hashCommand() *cobra.Command {
	var plugin string
	cmd := &cobra.Command{
		Use: "hash-password", Short: "Read a password, and print it as a password_hash", Args: cobra.NoArgs,
		RunE: action(func(context.Context, []string) error {
			if err := password.CheckPlugin(plugin); err != nil {
				return misuse{err}
			}
			text, err := readPassword()
			if err != nil {
				return err
			}
			hash, err := password.New(plugin, text)
			if err == nil {
				_, err = fmt.Println(hash.Text())
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&plugin, "plugin", password.CachingSHA2, "or "+password.Native)
	return cmd
}

// readPassword asks at a terminal, or reads standard input less its line end.
func readPassword() (string, error) {
	if fd := int(os.Stdin.Fd()); term.IsTerminal(fd) {
		fmt.Fprint(os.Stderr, "Password: ")
		defer fmt.Fprintln(os.Stderr)
		text, err := term.ReadPassword(fd)
		return string(text), err
	}
	text, err := io.ReadAll(io.LimitReader(os.Stdin, 4<<10))
	return strings.TrimRight(string(text), "\r\n"), err
}
