package main

import (
	"fmt"

	"github.com/binweave/binweave/server/cluster/preflight"
)

// printAccountDifferences lists the accounts that setup has found to differ between nodes.
func printAccountDifferences(outcomes []preflight.Outcome) {
	found := false
	for _, o := range outcomes {
		for _, problem := range o.Accounts {
			fmt.Printf("Warning: %s.\n", printable(problem))
			found = true
		}
	}
	if found {
		fmt.Println("To make an account the same everywhere, drop it on one node with DROP USER IF EXISTS, and create it again with its grants.")
	}
}
